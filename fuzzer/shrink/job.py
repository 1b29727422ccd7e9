"""The shrink job. It turns a suspect into a finding, a sighting of a known failure, or nothing.

The steps are ordered by cost. A suspect is reproduced, its first wrong stage is found, and it is
cut there. If it is then recognised, the job stops. Only a new failure is polished, at that stage,
and then confirmed on the whole backend.
"""

import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from fuzzer.case import read_case
from fuzzer.identity import recognition
from fuzzer.identity.evidence import Evidence
from fuzzer.identity.flakiness import fails_on_anything, is_steady, of_any_program
from fuzzer.identity.inference import infer
from fuzzer.identity.limits import documented
from fuzzer.identity.recognition import Recognition
from fuzzer.identity.symptom import Symptom, symptom_of
from fuzzer.identity.trigger import KnownTrigger, Trigger, decode_known
from fuzzer.identity.variants import plainer
from fuzzer.jobs import Result, Shrink
from fuzzer.run.packing import PackRunner, modes_of, subject_of
from fuzzer.run.runner import Runner, Stopped
from fuzzer.search.suspects import suspect
from fuzzer.shrink.finding import finding, sighting
from fuzzer.shrink.phases import CUTS, POLISH
from fuzzer.shrink.predicate import FailurePredicate
from fuzzer.shrink.shrinker import Phase, shrink
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.eager.decomposition import pieces
from strategies.eager.trace import Trace, trace
from strategies.program.model import Call, Program, Ref

MAX_RUNS = 400  # of the backend for one suspect, after which it is stored as it is
_FIRST_TRIES = 4  # to see a suspect fail again
_MAX_OTHERS = 3  # other failures, met on the way, that are queued


def run_shrink(job: Shrink, runner: Runner, blamed: Runner | None, result: Result) -> None:
    """If `runner` runs code of ours after the backend's own, `blamed` has the last word."""
    program = read_case(job.suspect.case).program
    known = decode_known(job.known)
    # A speed-up may hide the failure, which is then filed without any.
    with runner.speedups(not job.as_shipped):
        verdict = runner.judge(subject_of(program), timeout=runner.patience)
    with runner.speedups(not job.as_shipped and verdict.outcome is Outcome.FAIL):
        _run_shrink(job, program, known, runner, blamed, result)


def _run_shrink(
    job: Shrink,
    program: Program,
    known: Sequence[KnownTrigger],
    runner: Runner,
    blamed: Runner | None,
    result: Result,
) -> None:
    shrinking = Shrinking(runner, known, result, job.seconds, job.suspect.runs)
    shrinking.passed.update(json.loads(job.suspect.passed))
    if blamed is None:
        shrinking.run(program)
    elif shrunk := shrinking.shrunk(program):
        # A read out of bounds can be right by chance, especially with few and plain values.
        for each in (shrunk.program, program):
            if blamed.judge(subject_of(each)).outcome is not Outcome.PASS:
                Shrinking(blamed, known, result).run(each)
                return
        wrong = f"{runner.target.backend} is wrong where {blamed.target.backend} is right"
        result.faults.append(f"{wrong}:\n{subject_of(shrunk.program).source}")


class _OutOfTime(Exception):
    pass


class Shrinking:
    """The work on one suspect. What comes of it is written to `result`."""

    def __init__(
        self,
        runner: Runner,
        known: Sequence[KnownTrigger],
        result: Result,
        seconds: float = math.inf,
        runs: int = 0,
        watch: Callable[[Program], None] = lambda program: None,
    ) -> None:
        """`runs` were spent on it before a pause. `watch` is shown each simpler program."""
        self.passed: set[str] = set()  # the digests of candidates that are known to pass
        self._runner, self._known, self._result, self._watch = runner, known, result, watch
        self._deadline = time.monotonic() + seconds
        self._first_run = runner.runs - runs
        # Packs get the quick oracle, since the program that is kept is also judged alone.
        self._whole = PackRunner(runner, quick=True)
        self._best: tuple[Trace, Verdict] | None = None  # to hand back if the job is paused
        self._failing: list[Trace] = []  # the programs that the last shrink went through
        self._predicate: FailurePredicate
        self._start: Evidence

    def run(self, program: Program) -> None:
        try:
            if best := self.shrunk(program):
                self._file(best)
        except Stopped:
            self._pause()
            raise
        except _OutOfTime:
            self._pause()
        finally:
            self._result.runs = self._runs
        if self._result.finding:
            self._result.finding = replace(self._result.finding, runs=self._runs)

    def shrunk(self, program: Program) -> Trace | None:
        """Return the polished program, or None if it passes, is known, or needs more time."""
        try:
            return self._shrunk(trace(program))
        except _OutOfTime:
            self._pause()
            return None

    def _shrunk(self, first: Trace) -> Trace | None:
        verdict, misses = self._reproduce(first.program)
        if verdict.outcome is not Outcome.FAIL or self._is_noise(first, verdict, misses):
            return None
        self._best = first, verdict
        evidence = self._start = Evidence(self._runner, first, verdict)
        is_cut = len(first.program.calls) <= 1 and not first.program.options
        is_asked = is_cut or not verdict.is_wrong_result
        if is_asked and self._is_known(evidence):
            return None
        stage, tries = evidence.blame.stop_after, 1 + 4 * misses
        # A cut may expose a known failure. Any other edit that does so has slid into it.
        cut = self._shrink(first, self._predicate_for(evidence, stage, tries), [CUTS])
        if cause := self._upstream(cut):
            return self._shrunk(cause)
        if cut is not first:
            shown = verdict if stage else self._predicate.verdict
            if self._is_known(Evidence(self._runner, cut, shown)):
                return None
        elif not is_asked and self._is_known(evidence):
            return None
        avoided = [each.trigger for each in self._known if not each.trigger.matches(cut)]
        best = self._shrink(cut, self._predicate_for(evidence, stage, tries, avoided), POLISH)
        if stage and best is not first and self._whole.alone(best.program).kind is None:
            # The stage fails for a reason of its own, which the whole backend does not share.
            self.passed.clear()
            best = self._shrink(first, self._predicate_for(evidence, None, tries, avoided), POLISH)
        return best

    @property
    def _runs(self) -> int:
        return self._runner.runs - self._first_run

    def _reproduce(self, program: Program) -> tuple[Verdict, int]:
        """Return the program's verdict, and how often it passed before it gave that."""
        for misses in range(_FIRST_TRIES):
            verdict = self._whole.alone(program, again=True)
            if verdict.outcome is not Outcome.PASS:
                return verdict, misses
        return verdict, _FIRST_TRIES

    def _predicate_for(
        self, evidence: Evidence, stage: str | None, tries: int, avoided: Iterable[Trigger] = ()
    ) -> FailurePredicate:
        verdict = evidence.blame.verdict if stage else evidence.verdict
        packs = PackRunner(self._runner, quick=True, stage=stage) if stage else self._whole
        return FailurePredicate(packs, verdict, avoided=avoided, tries=tries, passed=self.passed)

    def _shrink(self, start: Trace, predicate: FailurePredicate, phases: Sequence[Phase]) -> Trace:
        self._predicate, self._failing, best = predicate, [start], start
        try:
            # The time is checked only after a gain, so that every turn makes progress.
            for best in shrink(start, predicate, phases):
                self._best = best, self._start.verdict
                self._failing.append(best)
                self._watch(best.program)
                if self._runs >= MAX_RUNS:
                    break
                if time.monotonic() > self._deadline:
                    raise _OutOfTime
        finally:
            self._queue(_other_bugs(predicate, best))
        if best is start or not predicate.may_pack or predicate.holds_alone(best):
            return best
        predicate.distrust_packs()  # It failed only because of its neighbours in a pack.
        alone = filter(predicate.holds_alone, reversed(self._failing[1:-1]))
        return self._shrink(next(alone, start), predicate, phases)

    def _upstream(self, cut: Trace) -> Trace | None:
        """Return a part of the program that has a wrong result already, and so causes the rest."""
        calls = set(cut.facts)
        others = self._predicate.others.values()
        parts = [part for part, verdict in others if verdict.is_wrong_result]
        if cause := next((part for part in parts if set(part.facts) < calls), None):
            self.passed.clear()
        return cause

    def _queue(self, others: Iterable[tuple[Trace, Verdict]]) -> None:
        for other, verdict in islice(others, _MAX_OTHERS):
            if not any(each.trigger.explains(other, symptom_of(verdict)) for each in self._known):
                self._result.suspects.append(suspect(other, verdict, self._runner, self._known))

    def _pause(self) -> None:
        if self._best:
            paused = suspect(*self._best, self._runner, self._known)
            passed = json.dumps(sorted(self.passed))
            self._result.unfinished = replace(paused, runs=self._runs, passed=passed)

    def _is_known(self, evidence: Evidence) -> bool:
        known = self._known
        found = recognition.by_trigger(evidence, known) or recognition.by_signature(evidence, known)
        if found:
            self._count(found)
        elif found := recognition.by_origin(evidence, known):
            self._count(found)
            self._sight(found.trigger, found.trace, evidence.verdict, found.failure)
        return found is not None

    def _count(self, found: Recognition) -> None:
        self._result.recurred[found.failure] += 1
        self._queue([found.rest] if found.rest else [])

    def _sight(self, trigger: Trigger, trace: Trace, verdict: Verdict, failure: int | None) -> None:
        self._result.sightings.append(sighting(self._runner, trace, trigger, verdict, failure))

    def _is_noise(self, first: Trace, verdict: Verdict, misses: int) -> bool:
        """Return True if the backend fails now and then on any program, and record that."""
        trigger = of_any_program(verdict)
        failure = next((each.failure for each in self._known if each.trigger == trigger), None)
        if failure is not None:
            if misses or not is_steady(self._whole, first.program, math.inf):
                self._result.recurred[failure] += 1
                return True
        elif misses:
            return self._files_noise(first, verdict)
        return False

    def _files_noise(self, trace: Trace, verdict: Verdict) -> bool:
        if found := fails_on_anything(self._whole, trace.program, verdict):
            innocent, shown, rate = found
            evidence = Evidence(self._runner, innocent, shown)
            self._result.finding = finding(evidence, of_any_program(shown), (), rate)
        return found is not None

    def _file(self, best: Trace, *, may_descend: bool = True) -> None:
        """Confirm a polished program on the backend as it is shipped, and describe its failure."""
        predicate, is_minimal = self._predicate, self._runs < MAX_RUNS
        if not best.program.calls and predicate.holds_alone(cloned := _cloning(best)):
            best = cloned  # It is the input that matters, and not that it is returned.
        verdict, rate = self._runner.confirm(subject_of(best.program))
        if verdict.outcome is not Outcome.FAIL and best is not self._start.trace:
            best, is_minimal = self._start.trace, False
            verdict, rate = self._runner.confirm(subject_of(best.program))
        if (symptom := symptom_of(verdict)) is None:
            return
        is_flaky = rate < 1 or not is_steady(self._whole, best.program)
        if is_flaky and self._files_noise(best, verdict):
            return
        evidence = Evidence(self._runner, best, verdict)
        if found := recognition.by_trigger(evidence, self._known):
            self._count(found)
            return
        limit = documented(best, predicate, self._runner.traits.limits)
        trigger, reason = limit or (self._inferred(evidence, symptom), None)
        if may_descend and not limit and self._descends(evidence, trigger):
            return
        passing = next((x.program for x in plainer(best) if x.digest in self.passed), None)
        described = finding(evidence, trigger, evidence.frames(passing), rate)
        self._result.finding = replace(described, minimized=is_minimal, documented=reason)

    def _inferred(self, evidence: Evidence, symptom: Symptom) -> Trigger:
        return replace(
            infer([*self._failing, evidence.trace], self._predicate, symptom),
            origin=evidence.origin,
        )

    def _descends(self, outer: Evidence, trigger: Trigger) -> bool:
        """File the failure under an operator that the call comes down to, if that one is at fault.

        For example, a backend that computes `glu` with its faulty `sigmoid` has one bug.
        """
        program, is_eager = outer.trace.program, self._runner.traits.is_eager
        # A compiler may fuse several calls, so only a device is sure to run each piece as it is.
        is_single = len(program.calls) == 1 and not modes_of(program)
        if outer.verdict.kind is Kind.TIMEOUT or program.invalid or not (is_eager or is_single):
            return False
        parts = list(pieces(program, eager=is_eager))
        verdicts = self._whole.packed([part.program for part in parts])
        for part, verdict in zip(parts, verdicts, strict=True):
            # A wrong dtype or shape inside can surface as anything outside.
            could_cause = symptom_of(verdict) == trigger.symptom or verdict.kind in _STRUCTURAL
            if could_cause and outer.runs_code_of(Evidence(self._runner, part, verdict)):
                self.passed.clear()
                if inner := self._shrunk(part):
                    self._file(inner, may_descend=False)
                if self._result.finding or self._result.recurred:
                    failure = next(iter(self._result.recurred), None)
                    self._sight(trigger, outer.trace, outer.verdict, failure)
                    return True
        return False


_STRUCTURAL = (Kind.DTYPE, Kind.SHAPE)


def _other_bugs(predicate: FailurePredicate, best: Trace) -> Iterator[tuple[Trace, Verdict]]:
    """Yield the other failures that shrinking met, except those that are likely to be this bug.

    Two bugs seldom need the same several calls together. So a variant that still has them all is
    left out, unless it shows as a wrong result what we have seen only as an error.
    """
    for other, verdict in predicate.others.values():
        has_the_calls = len(best.facts) > 1 and best.facts.keys() <= other.facts.keys()
        if not has_the_calls or (verdict.is_wrong_result and not predicate.verdict.is_wrong_result):
            yield other, verdict


def _cloning(returned: Trace) -> Trace:
    program = returned.program
    clone = Call(program.next_id, "clone", "torch.clone", {"input": program.outputs[0]})
    return trace(replace(program, calls=(clone,), outputs=(Ref(clone.id),)))
