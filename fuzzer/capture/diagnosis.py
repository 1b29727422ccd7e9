"""From a model that fails to each of its bugs, with the line at fault and a finding."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from fuzzer.capture.callsite import SourceLine
from fuzzer.capture.fidelity import fused_wrongly, mismatch, outputs_of
from fuzzer.capture.isolation import deepest_failing, parts_of
from fuzzer.capture.narrowing import may_cause, narrowed
from fuzzer.capture.recorder import Capture, Gap, capture
from fuzzer.capture.submodules import Ids, part_of, repetitions, stretches, submodule_of
from fuzzer.case import program_of
from fuzzer.filing.finding import undescribed, with_scripts
from fuzzer.filing.job import Filing
from fuzzer.findings import Finding
from fuzzer.jobs import MAX_CASE_BYTES, Known
from fuzzer.observation.observe import Observation, observe
from fuzzer.results import Faulted, New, Recognised, Unfinished
from fuzzer.run.confirmation import confirm
from fuzzer.run.packing import subject_of
from fuzzer.run.runner import Runner
from fuzzer.sandbox.errors import Fault, Stopped
from fuzzer.subject import Subject
from fuzzer.triggers.known import decode_known
from fuzzer.verdict import Outcome, Verdict
from strategies.eager.trace import trace, try_trace
from strategies.errors import InputError
from strategies.program.model import Program

_MAX_FILINGS = 5  # for one place in a model
_TOO_LARGE = f"its case stays over {MAX_CASE_BYTES >> 20} MiB"


@dataclass(frozen=True)
class Bug:
    """A place in the model, with a finding, a known failure that explains it, or a problem."""

    submodule: str | None = None  # Its path, which is empty for the model itself.
    cls: str | None = None  # The name of the submodule's class.
    lines: tuple[SourceLine, ...] = ()  # The lines that make the calls at fault.
    finding: Finding | None = None
    known: int | None = None
    problem: str | None = None


Watch = Callable[[Program, str | None], None]
"""Is shown the captured program, and then each smaller one with the submodule that holds it."""


class Diagnosis:
    """Finds one bug after another. The calls of each are then computed in eager."""

    def __init__(
        self, runner: Runner, subject: Subject, known: Callable[[], tuple[Known, ...]], watch: Watch
    ) -> None:
        """`known` is asked before each bug, so that it can include the earlier ones."""
        self.gaps: tuple[Gap, ...] = ()
        self.doubt: str | None = None  # Why the rest of the model has not been seen to pass.
        self._runner, self._subject, self._known, self._watch = runner, subject, known, watch
        self._captured: Capture
        self._best: Program | None = None  # The smallest failing program of the current bug.
        self._accused: Ids = ()  # The captured calls that it came from.
        self._places: list[Ids] = []  # The same, for each bug so far.
        self._faulty: set[int] = set()  # All of those calls, and their repetitions.

    def bugs(self, verdict: Verdict) -> Iterator[Bug]:
        """Yield the bugs of a model that has this verdict. There is always at least one."""
        try:
            self._captured = self._runner.in_eager(self._subject, capture)
        except InputError as error:
            yield Bug(problem=f"it cannot be captured: {error}")
            return
        self.gaps, whole = self._captured.gaps, self._captured.program
        self._watch(whole, None)
        if not ((traced := try_trace(whole)) and self._narrow(whole, verdict)):
            yield self._isolated(verdict)
            return
        if self.gaps:
            self.doubt = "the calls that were left out have not been judged"
        yield from self._filed()
        self._faulty |= repetitions(self._captured, traced, self._accused)
        for stretch in stretches(whole):
            while self._narrow_among(tuple(id for id in stretch if id not in self._faulty)):
                yield from self._filed()
                if not self._accused:
                    self.doubt = "one of them belongs to no call"
                    return
                self._faulty |= repetitions(self._captured, traced, self._accused)

    def unexplained(self) -> str | None:
        """Return how the model goes wrong where its captured program does not, if it does.

        The bugs were found in that program, which has lost the model's classes and control flow.
        Their calls were then left out, and with them any pattern that those calls are part of.
        """
        runner, whole = self._runner, self._captured.program
        program = part_of(whole, tuple(call.id for call in whole.calls), self._sizes)
        model, returned = runner.run(self._subject), self._captured.returned
        positions = {
            i: program.outputs.index(x) for i, x in returned.items() if x in program.outputs
        }
        outputs = outputs_of(model, runner.in_eager(self._subject, _in_eager), runner)
        found = mismatch(model, outputs, runner.run(subject_of(program)), positions)
        beside = (fused_wrongly(runner, whole, ids, self._faulty) for ids in self._places if ids)
        return found or next(filter(None, beside), None)

    def unfinished(self) -> Bug | None:
        """Return the bug that was being shrunk when the runner was stopped, as it then stood."""
        if self._best is None:
            return None
        if sum(len(leaf.storage.data) for leaf in self._best.leaves) > MAX_CASE_BYTES:
            return replace(self._place(), problem=_TOO_LARGE)
        runner, subject = self._runner, subject_of(self._best)
        verdict, rate = confirm(runner, subject, runs=1)
        if verdict.outcome is not Outcome.FAIL:
            return self._holding(None)
        plain = undescribed(runner.build, runner.target, trace(self._best), verdict, rate)
        return self._holding(replace(with_scripts(runner, subject, plain), minimized=False))

    @property
    def _sizes(self) -> frozenset[int]:
        return self._captured.varying if self._runner.traits.dynamic else frozenset()

    def _narrow_among(self, ids: Ids) -> bool:
        if not ids:
            return False
        program = part_of(self._captured.program, ids, self._sizes)
        if not try_trace(program):
            self.doubt = "the rest of the model does not run in eager by itself"
            return False
        verdict = self._runner.judge(subject_of(program))
        if verdict.outcome is Outcome.FAIL and self._narrow(program, verdict):
            return True
        if verdict.outcome is not Outcome.PASS:
            self.doubt = f"the rest of the model gives {verdict.outcome}: {verdict.explanation}"
        return False

    def _narrow(self, program: Program, verdict: Verdict) -> bool:
        """Cut a program down to a small part that fails. Return whether there is one."""
        self._accused = ()
        for smaller in narrowed(self._runner, self._captured, self._sizes, program, verdict):
            self._follow(smaller)
        return self._best is not None

    def _filed(self) -> Iterator[Bug]:
        """Yield the bugs of the narrowed program. Its calls may hold several."""
        assert self._best
        pending = [self._best]
        for program in islice(pending, _MAX_FILINGS):
            self._best = program
            known = decode_known(self._known())
            filed = Filing(self._runner, known, watch=self._follow).run(program)
            if isinstance(ending := filed.ending, Unfinished):
                raise Stopped
            self._best = None
            if isinstance(ending, Faulted):
                raise Fault(ending.fault)
            if isinstance(ending, Recognised):
                # Recognition runs the calls without what the known failure needs.
                pending += (program_of(each.case) for each in filed.suspects)
                yield replace(self._place(), known=ending.failure)
            else:
                bug = self._holding(ending.finding if isinstance(ending, New) else None)
                if bug.finding and len(pending) == 1:
                    pending.append(program)  # Filed again, it may show a bug behind this one.
                yield bug
        self._places.append(self._accused)
        if pending[_MAX_FILINGS:]:
            self.doubt = "one place in the model keeps failing in other ways"

    def _follow(self, program: Program) -> None:
        self._best = program
        calls = {call.id: call.op for call in program.calls}
        # An operator from inside one of the calls has an id of its own, and the same place.
        ours = {call.id: call.op for call in self._captured.program.calls}
        if calls and calls.items() <= ours.items() and {*calls} <= {*(self._accused or calls)}:
            self._accused = tuple(calls)
        self._watch(program, submodule_of(self._accused, self._captured))

    def _place(self) -> Bug:
        submodule = submodule_of(self._accused, self._captured)
        lines = dict.fromkeys(filter(None, map(self._captured.lines.get, self._accused)))
        return Bug(submodule, self._captured.classes.get(submodule), tuple(lines))

    def _holding(self, finding: Finding | None) -> Bug:
        if finding is None:
            problem = "the shrunk program does not fail in a fresh process"
            return replace(self._place(), problem=problem)
        if len(finding.case) > MAX_CASE_BYTES:
            return replace(self._place(), problem=_TOO_LARGE)
        return replace(self._place(), finding=finding)

    def _isolated(self, verdict: Verdict) -> Bug:
        def fails(part: Subject) -> bool:
            return may_cause(self._runner.judge(part), verdict)

        parts = self._runner.in_eager(self._subject, parts_of)
        part = deepest_failing(self._subject, parts, fails)
        cause = "what is left out" if self.gaps else "Python that a program cannot express"
        problem = f"the captured program does not fail in this way, so the failure may need {cause}"
        return Bug(part.path, part.cls, problem=problem) if part else Bug(problem=problem)


def _in_eager(subject: Subject) -> Observation:
    return observe(subject, None)
