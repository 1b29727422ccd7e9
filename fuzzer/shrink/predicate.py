"""The shrinker's predicate for a failure: does a program still fail in the same way?"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch

from fuzzer.run.packing import PackRunner, is_packable
from fuzzer.triggers.symptom import Symptom, symptom_of
from fuzzer.triggers.trigger import Trigger
from fuzzer.verdict import Difference, Kind, Outcome, Verdict
from strategies.eager.trace import Trace
from strategies.program.model import Call, Leaf, Program, Ref

_PACKED_CALLS = 32  # the most calls in one batch of candidates


class FailurePredicate:
    def __init__(
        self,
        packs: PackRunner,
        verdict: Verdict,
        *,
        avoided: Iterable[Trigger] = (),
        tries: int = 1,
        passed: set[str] | None = None,
    ) -> None:
        """`avoided` are known failures that a candidate must not slide into.

        A flaky failure gets `tries` runs to show. `passed` holds the digests of the programs that
        are known to pass, and is added to, so that it can outlast a pause.
        """
        self.verdict = verdict
        self.passed = set() if passed is None else passed
        self.may_pack = tries == 1
        # The other failures that were met on the way, each with its smallest program.
        self.others: dict[Symptom | None, tuple[Trace, Verdict]] = {}
        self._packs, self._tries, self._avoided = packs, tries, list(avoided)
        self._packs_are_proven = False
        self._answers: dict[str, bool | None] = dict.fromkeys(self.passed, False)
        self._wrong: dict[str, object] = {}  # what the backend gave, by the program's digest

    def shows(self, verdict: Verdict) -> bool:
        symptom = symptom_of(verdict)
        return symptom is not None and symptom.covers(symptom_of(self.verdict))

    def admits(self, candidate: Trace) -> bool:
        is_rejected = self._answers.get(candidate.digest, True) is not True
        return not is_rejected and not self.is_avoided(candidate)

    def is_avoided(self, trace: Trace) -> bool:
        """Whether a known failure would pass for this one."""
        symptom = symptom_of(self.verdict)
        return any(each.explains(trace, symptom) for each in self._avoided)

    def batch_size(self, best: Trace, misses: int) -> int:
        # Each member of a pack gets its own verdict on a wrong result, but an error spoils them
        # all. Either way the first candidates are the likeliest, so batches start small.
        size: int = 4 * 3**misses if self._shows_in_packs else 4 ** max(0, misses - 1)
        room = _PACKED_CALLS // len(best.program.calls) if is_packable(best.program) else 1
        return max(1, min(size, room))

    def holding(self, candidates: Sequence[Trace], best: Trace) -> list[Trace]:
        answers = self.answers(candidates, best)
        return [trace for trace, fails in zip(candidates, answers, strict=True) if fails]

    def answers(
        self, traces: Sequence[Trace], control: Trace, *, likely: bool = False
    ) -> list[bool | None]:
        """For each program: True if it shows the failure, False if it passes, and otherwise None.

        `control` is known to fail. If the programs are `likely` to fail too, errors are looked for
        one program at a time, since they would spoil every pack.
        """
        new = [trace for trace in traces if trace.digest not in self._answers]
        for trace, verdict in zip(new, self._verdicts(new, control, likely), strict=True):
            self._remember(trace, verdict)
        return [self._answers[trace.digest] for trace in traces]

    def gives_same_result(self, trace: Trace, control: Trace) -> bool:
        """Whether two failing programs that compute the same thing are wrong in the same way."""
        self.answers([control], control)
        return self._wrong.get(trace.digest) == self._wrong.get(control.digest)

    def holds_alone(self, trace: Trace) -> bool:
        """Whether it shows the failure outside any pack."""
        return self.shows(self._alone(trace.program))

    def answer_alone(self, trace: Trace) -> bool | None:
        """Answer as `answers` does, but outside any pack, and for an error or crash at any site."""
        verdict = self._alone(trace.program)
        if self.shows(verdict) or verdict.kind is self.verdict.kind:
            return True
        return False if verdict.outcome is Outcome.PASS else None

    def distrust_packs(self) -> None:
        self.may_pack = False
        self._answers.clear()
        self.passed.clear()

    @property
    def _shows_in_packs(self) -> bool:
        is_attributable = bool(self.verdict.differences) and self.verdict.kind is not Kind.STRUCTURE
        return self.may_pack and is_attributable

    def _remember(self, trace: Trace, verdict: Verdict) -> None:
        digest, symptom = trace.digest, symptom_of(verdict)
        if verdict.outcome is Outcome.PASS:
            self.passed.add(digest)
        self._answers[digest] = self.shows(verdict) or (False if digest in self.passed else None)
        self._wrong[digest] = set(map(_wrong_part, verdict.differences))
        if symptom and not self.shows(verdict):
            other, _ = self.others.setdefault(symptom, (trace, verdict))
            if len(trace.program.calls) < len(other.program.calls):
                self.others[symptom] = trace, verdict

    def _verdicts(self, traces: list[Trace], control: Trace, likely: bool) -> list[Verdict]:
        programs = [trace.program for trace in traces]
        if self.may_pack and len(programs) > 1 and (self._shows_in_packs or not likely):
            if not self._shows_in_packs or self._packs_are_proven:
                return self._packs.packed(programs)
            # A pack proves nothing unless the failure shows in it, and spares its neighbours.
            controls = control.program, innocent_program(control.program)
            *verdicts, guilty, innocent = self._packs.packed([*programs, *controls])
            if self.shows(guilty) and not self.shows(innocent):
                self._packs_are_proven = True
                return verdicts
            self.may_pack = False
        return [self._alone(program) for program in programs]

    def _alone(self, program: Program) -> Verdict:
        verdict = self._packs.alone(program)
        for _ in range(self._tries - 1):
            if not self.shows(verdict):
                verdict = self._packs.alone(program, again=True)
        return verdict


def innocent_program(beside: Program) -> Program:
    """Return the plainest program that can share a pack with this one."""
    leaf = Leaf.of(0, torch.tensor([1.0, 2.0]))
    dynamic = (0,) if beside.is_dynamic else ()
    leaf = replace(leaf, requires_grad=beside.has_gradients, dynamic=dynamic)
    call = Call(1, "neg", "torch.neg", {"input": Ref(0)})
    modes = {name: getattr(beside, name) for name in ("options", "repeats", "autocast")}
    return Program((leaf,), (call,), (Ref(1),), **modes)


def _wrong_part(difference: Difference) -> tuple[object, ...]:
    """A gradient's values are left out, since its scale depends on its place in the pack."""
    elements = () if difference.place.role == "gradient" else difference.elements
    return difference.actual_type, *(element.actual for element in elements if element.wrong)
