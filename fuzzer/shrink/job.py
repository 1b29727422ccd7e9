"""The shrink job: from a suspect to a finding, a known failure, or nothing."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import islice

import torch

from fuzzer.case import read_case
from fuzzer.identity.cause import same_cause
from fuzzer.identity.effect import effect_of
from fuzzer.identity.inference import infer
from fuzzer.identity.trigger import symptom_of
from fuzzer.jobs import Result, Shrink
from fuzzer.run.packing import PackRunner, modes_of
from fuzzer.run.runner import Runner, Stopped
from fuzzer.search.steering import Steering
from fuzzer.search.suspects import suspect
from fuzzer.shrink.crash_guard import CrashGuard
from fuzzer.shrink.finding import finding
from fuzzer.shrink.limits import documented
from fuzzer.shrink.predicate import FailurePredicate
from fuzzer.shrink.shrinker import Shrinker
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.eager.decomposition import pieces
from strategies.eager.facts import is_about_argument, is_notable
from strategies.eager.trace import Trace, trace
from strategies.program.model import Call, Program, Ref
from strategies.program.render import source

MAX_RUNS = 400  # of the backend for one suspect, after which it is stored as it is
_FIRST_TRIES = 4  # to see a suspect fail again


def shrink(job: Shrink, runner: Runner, blamed: Runner | None, result: Result) -> None:
    """`blamed` has the last word where `runner` runs code of ours after the backend's own."""
    program = read_case(job.suspect.case).program
    steering = Steering({}, job.known)
    shrinking = Shrinking(runner, steering, result, job.seconds, job.suspect.runs)
    if blamed is None:
        shrinking.run(program)
    elif shrunk := shrinking.shrunk(program):
        # A read out of bounds can be right by chance, above all with few and plain values.
        for each in (shrunk.best.program, program):
            if blamed.judge(Subject(source(each))).outcome is not Outcome.PASS:
                Shrinking(blamed, steering, result).run(each)
                return
        wrong = f"{runner.target.backend} is wrong where {blamed.target.backend} is right"
        result.faults.append(f"{wrong}:\n{source(shrunk.best.program)}")


class Shrinking:
    def __init__(
        self,
        runner: Runner,
        steering: Steering,
        result: Result,
        seconds: float = math.inf,
        runs: int = 0,
        watch: Callable[[Program], None] = lambda program: None,
    ) -> None:
        self._runner, self._steering, self._result, self._watch = runner, steering, result, watch
        self._deadline = time.monotonic() + seconds
        self._first_run = runner.runs - runs
        self._packs = PackRunner(runner)
        self._may_descend = True

    def run(self, program: Program) -> None:
        if shrinker := self.shrunk(program):
            try:
                self._file(program, shrinker)
            except Stopped:
                self._pause(shrinker)
                raise

    def _file(self, program: Program, shrinker: Shrinker) -> None:
        best, predicate, runs = shrinker.best, shrinker.predicate, self._runs
        if not best.program.calls and predicate.shows(
            predicate.alone(cloned := _cloning(best.program))
        ):
            best = trace(cloned)  # it is the input that matters, not that it is returned
        cause, symptom = self._inner_cause(best, predicate)
        known = self._steering.explain(cause, symptom) if cause else None
        if cause and known is None and self._may_descend:
            # The inner operator is the better report. When this one is met again, it joins that.
            self._may_descend = False
            self.run(cause.program)
            if self._result.finding or self._result.unfinished or self._result.recurred:
                return
        if not self._conclude(best, predicate, runs, known):
            self._conclude(trace(program), predicate, max(runs, MAX_RUNS), None)

    def shrunk(self, program: Program) -> Shrinker | None:
        """None if it does not fail, is known, echoes another failure, or needs more time."""
        first = trace(program)
        verdict, misses = self._reproduce(program)
        if verdict.outcome is not Outcome.FAIL or self._recurs(first, verdict):
            return None
        predicate = FailurePredicate(
            self._packs, self._steering, first, verdict, tries=1 + 4 * misses
        )
        shrinker = Shrinker(first, predicate, CrashGuard())
        try:
            return shrinker if self._shrink(shrinker) else None
        except Stopped:
            self._pause(shrinker)
            raise
        finally:
            shrinker.guard.close()
            self._queue(predicate.others.values())

    @property
    def _runs(self) -> int:
        return self._runner.runs - self._first_run

    def _reproduce(self, program: Program) -> tuple[Verdict, int]:
        """Its verdict, and how often it passed first."""
        for misses in range(_FIRST_TRIES):
            verdict = self._packs.alone(program, again=True)
            if verdict.outcome is not Outcome.PASS:
                return verdict, misses
        return verdict, _FIRST_TRIES

    def _shrink(self, shrinker: Shrinker) -> bool:
        first, predicate = shrinker.best, shrinker.predicate
        if not self._follow(shrinker, shrinker.cut()):
            return False
        cut = shrinker.best
        if cut is not first and self._recurs(cut, predicate.verdict):
            return False
        if self._is_downstream(cut, predicate):
            return False
        if not self._follow(shrinker, shrinker.improvements()):
            return False
        if shrinker.best is first or predicate.shows(predicate.alone(shrinker.best.program)):
            return True
        # It failed only for the company that it had in a pack.
        shrinker.best, predicate.packs = first, False
        return self._follow(shrinker, shrinker.improvements())

    def _queue(self, others: Iterable[tuple[Program, Verdict]]) -> None:
        for other, verdict in islice(others, 3):
            if self._steering.explain(trace(other), symptom_of(verdict)) is None:
                target = self._runner.target
                self._result.suspects.append(suspect(other, verdict, target, self._steering))

    def _follow(self, shrinker: Shrinker, improvements: Iterable[Trace]) -> bool:
        """False if time ran out. That is checked only after a gain, so each turn makes one."""
        for best in improvements:
            self._watch(best.program)
            if self._runs >= MAX_RUNS:
                break
            if time.monotonic() > self._deadline:
                self._pause(shrinker)
                return False
        return True

    def _pause(self, shrinker: Shrinker) -> None:
        program, verdict = shrinker.best.program, shrinker.predicate.verdict
        target = self._runner.target
        self._result.unfinished = suspect(program, verdict, target, self._steering, self._runs)

    def _recurs(self, current: Trace, verdict: Verdict) -> bool:
        """Whether a known failure explains it. One that needs no argument may hide another."""
        symptom = symptom_of(verdict)
        has_arguments = any(
            is_about_argument(fact) and is_notable(fact)
            for held in current.facts.values()
            for fact in held
        )
        for failure, trigger in self._steering.known:
            is_specific = any(need.key for need in trigger.needs) or not has_arguments
            is_sure = is_specific or not verdict.is_wrong_result
            if is_sure and trigger.explains(current, symptom):
                self._result.recurred[failure] += 1
                return True
        return False

    def _is_downstream(self, best: Trace, predicate: FailurePredicate) -> bool:
        """Whether a part of it has a wrong result already, of which this failure is the echo."""
        calls = {call.id for call in best.program.calls}
        return any(
            verdict.is_wrong_result and {call.id for call in other.calls} < calls
            for other, verdict in predicate.others.values()
        )

    def _inner_cause(self, best: Trace, predicate: FailurePredicate) -> tuple[Trace | None, str]:
        """An operator that the program comes down to and that is to blame, with its symptom."""
        program, eager = best.program, self._runner.traits.is_eager
        # A compiler may join several calls, so only a device is sure to run each piece as it is.
        if predicate.hangs or not (eager or (len(program.calls) == 1 and not modes_of(program))):
            return None, ""
        inner = list(pieces(program, eager=eager))
        symptoms = [*map(symptom_of, predicate.verdicts(inner, best))]
        # The shrinker has left an odd dtype only if it matters, and a wrong one then has any echo.
        is_odd = all(leaf.dtype != torch.float32 for leaf in program.leaves)
        for symptom in (predicate.symptom, *[Kind.DTYPE] * is_odd):
            if symptom in symptoms:
                return inner[symptoms.index(symptom)], symptom
        return None, ""

    def _conclude(
        self, best: Trace, predicate: FailurePredicate, runs: int, joins: int | None
    ) -> bool:
        """False if it does not fail in a fresh sandbox."""
        subject = Subject(source(best.program))
        verdict, rate = self._runner.confirm(subject)
        if verdict.outcome is not Outcome.FAIL:
            return False
        limit = documented(best, predicate, self._runner.traits.limits)
        trigger, reason = limit or (infer(best, predicate), None)
        is_plain_call = len(best.program.calls) == 1 and not (limit or predicate.hangs)
        lowered = self._runner.lowered(subject) if is_plain_call else ()
        trigger = replace(trigger, effect=effect_of(best.program, verdict), lowered=lowered)
        found = finding(self._runner, best.program, trigger, verdict, rate)
        alike = (failure for failure, known in self._steering.known if same_cause(known, trigger))
        joins = next(alike, None) if joins is None else joins
        first = next((t for failure, t in self._steering.known if failure == joins), trigger)
        # A failure stays with the operator that it was filed under, which may be the inner one.
        is_another = not {need.op for need in trigger.needs} <= {need.op for need in first.needs}
        self._result.finding = replace(
            found,
            size=found.size + 10_000 * is_another,
            minimized=runs < MAX_RUNS,
            joins=joins,
            documented=reason,
            runs=runs,
        )
        return True


def _cloning(program: Program) -> Program:
    clone = Call(program.next_id, "clone", "torch.clone", {"input": program.outputs[0]})
    return replace(program, calls=(clone,), outputs=(Ref(clone.id),))
