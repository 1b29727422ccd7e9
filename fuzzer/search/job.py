"""The fuzz job: draw programs, judge them in packs, and hand on those that fail."""

import time
from random import Random

from fuzzer.identity.symptom import symptom_of
from fuzzer.identity.trigger import decode_known
from fuzzer.jobs import Fuzz, Mode, Result
from fuzzer.run.packing import HangError, PackRunner
from fuzzer.run.runner import Runner
from fuzzer.search.batches import BatchSource, Pace
from fuzzer.search.neighbours import with_neighbours
from fuzzer.search.steering import Steering
from fuzzer.search.suspects import suspect
from fuzzer.search.sweep import Sweep
from fuzzer.search.themes import offered_features
from fuzzer.verdict import Outcome, Verdict
from strategies.catalogue.declarations import catalogue, operators_with
from strategies.coverage import ANY, Tally, add
from strategies.eager.facts import Fact, Facts, Property, key_of
from strategies.eager.trace import Trace, trace, try_trace
from strategies.program.excerpt import excerpt
from strategies.program.model import Program

Judged = list[tuple[Trace, Verdict]]

_SUSPECTS_A_HINT = 2
# If a call takes the backend longer than this, a false suspect costs more than a thorough oracle.
_SLOW_CALL_SECONDS = 0.015


def fuzz(job: Fuzz, runner: Runner, result: Result, pace: Pace) -> None:
    deadline, random = time.monotonic() + job.seconds, Random(job.seed)
    steering = Steering(job.coverage, decode_known(job.known), pace.cost, not runner.captures)
    is_swept = job.dtypes is None and not job.features and Mode.PLAIN in job.modes
    offered = operators_with(offered_features(job, runner.traits))
    swept = job.ops or [name for name, operator in offered.items() if operator.stands_alone]
    sweep = Sweep(swept if is_swept else (), steering, random)
    with runner.speedups(not job.as_shipped):
        source = BatchSource(job, runner, steering, sweep, pace)
    # Rows of zeros tell the page, which has no catalogue, what is untried.
    add(result.coverage, {(op, ANY): Tally() for op in offered if (op, ANY) not in job.coverage})
    for batch in source.batches(lambda: job.cases - result.verdicts.total()):
        is_quick = pace.cost < _SLOW_CALL_SECONDS
        packs = PackRunner(runner, quick=is_quick, gives_up=True, stage=batch.stage)
        seconds, calls = runner.seconds, result.operators
        with runner.speedups(not (job.as_shipped or pace.is_due_as_shipped)):
            _Round(packs, steering, result, random).run(batch.traces)
            pace.spend(runner.seconds - seconds, runner.uses_speedups)
        pace.record(runner.seconds - seconds, result.operators - calls)
        add(result.coverage, sweep.commit())
        result.sweep = sweep.progress
        if time.monotonic() >= deadline and result.verdicts:
            break


class _Round:
    """Judges one batch. A run that stops after an early stage can only add suspects."""

    def __init__(
        self, packs: PackRunner, steering: Steering, result: Result, random: Random
    ) -> None:
        self._packs, self._steering, self._result, self._random = packs, steering, result, random

    def run(self, batch: list[Trace]) -> None:
        judged: Judged = []
        try:
            judged = self._judge(batch)
            self._count(judged)
            judged = self._narrowed(judged)
        except HangError as hang:
            # Each further hang in this batch would cost a wait, so the rest of it is given up.
            hung = [(trace(hang.program), hang.verdict)]
            self._count([] if judged else hung)
            judged += hung
        for program, verdict in self._packs.stranded:
            self._hand_on(program, verdict)
        for each, verdict in judged:
            if not self._packs.stage:
                self._tally(each, verdict)
            if verdict.outcome is Outcome.FAIL and not self._is_known(each, verdict):
                self._hand_on(each.program, verdict)

    def _count(self, judged: Judged) -> None:
        for each, verdict in judged:
            self._result.verdicts[verdict.outcome] += 1
            if _was_compared(verdict) and not self._packs.stage:
                self._result.operators += len(each.program.calls)

    def _judge(self, traces: list[Trace]) -> Judged:
        """Judge programs in packs. If a wrong result passes alone, rerun the others alone too."""
        programs = [each.program for each in traces]
        verdicts = self._packs.packed(programs, [*map(self._steering.risk, traces)])
        judged = list(zip(traces, verdicts, strict=True))
        wrong = [(each, verdict) for each, verdict in judged if verdict.is_wrong_result]
        new = [each for each, verdict in wrong if self._explain(each, verdict) is None]
        if len(traces) == 1 or not new:
            return judged
        # A run that stops early is so cheap that no sample has to stand for the others.
        may_sample = len(wrong) < len(traces) and not self._packs.stage
        sample = self._random.choice(new).program
        if may_sample and self._packs.alone(sample).outcome is Outcome.FAIL:
            return judged
        alone = {each: self._packs.alone(each.program) for each, _ in wrong}
        if victim := next((each for each in new if alone[each].outcome is Outcome.PASS), None):
            sound = [x.program for x, v in judged if alone.get(x, v).outcome is Outcome.PASS]
            small = with_neighbours(victim.program, sound, self._packs)
            if try_trace(small) and (verdict := self._packs.alone(small)).differences:
                self._hand_on(small, verdict)
        return [(each, alone.get(each, verdict)) for each, verdict in judged]

    def _narrowed(self, judged: Judged) -> Judged:
        """Rerun each call of a failing program alone, and report those that fail in its place."""
        settled, parts = [], {}
        for i, (each, verdict) in enumerate(judged):
            calls = each.program.calls
            innocent = verdict.outcome in (Outcome.PASS, Outcome.UNDEFINED)
            is_known = not verdict.is_wrong_result and self._explain(each, verdict) is not None
            if innocent or is_known or len(calls) < 2:
                settled.append((each, verdict))
            else:
                alone = (try_trace(excerpt(each.program, {call.id})) for call in calls)
                parts[i] = [part for part in alone if part]
        verdicts = iter(self._judge([part for group in parts.values() for part in group]))
        for i, group in parts.items():
            own = [next(verdicts) for _ in group]
            guilty = any(v.outcome in (Outcome.FAIL, Outcome.UNSUPPORTED) for _, v in own)
            settled += own if guilty else [judged[i]]
        return settled

    def _tally(self, trace: Trace, verdict: Verdict) -> None:
        records = self._steering.records(trace)
        if check := trace.program.invalid:  # It says nothing about the operator's valid calls.
            records = ((op, frozenset({Fact(Property.INVALID, value=check)})) for op, _ in records)
        is_longer = len(trace.program.calls) > 1
        if verdict.outcome is Outcome.PASS:
            tally = Tally(passed=1)
        elif verdict.outcome is Outcome.UNSUPPORTED:
            tally = Tally(refused=1)
            if is_longer:  # No call is refused alone, so it is the forms that join them.
                records = ((op, _of_forms(op, facts)) for op, facts in records)
        elif verdict.outcome is Outcome.UNDEFINED or is_longer:
            return  # No single call is to blame.
        else:
            tally = Tally(failed=1) if _was_compared(verdict) else Tally(raised=1)
        for op, facts in records:
            learned = {(op, key_of(fact)): tally for fact in facts}
            add(self._result.coverage, learned)
            self._steering.learn(learned)

    def _explain(self, trace: Trace, verdict: Verdict) -> int | None:
        return self._steering.explain(trace, symptom_of(verdict))

    def _is_known(self, trace: Trace, verdict: Verdict) -> bool:
        failure = self._explain(trace, verdict)
        if failure is None:
            return False
        # A trigger that many passing calls meet is too wide, and may be hiding another bug.
        calls = trace.program.calls
        doubt = max((self._steering.innocence(call.op, failure) for call in calls), default=0)
        if self._random.random() < doubt / 4:
            return False
        self._result.recurred[failure] += 1
        return True

    def _hand_on(self, program: Program, verdict: Verdict) -> None:
        new = suspect(trace(program), verdict, self._packs.runner, self._steering.known)
        alike = sum(other.hint == new.hint for other in self._result.suspects)
        if alike < _SUSPECTS_A_HINT:
            self._result.suspects.append(new)


def _of_forms(op: str, facts: Facts) -> Facts:
    """Return those facts of a call that it has only because the program has features."""
    forms = (Property.PASSED_IN, Property.COMPUTED, Property.DATA_DEPENDENT)
    return facts if catalogue()[op].feature else frozenset(f for f in facts if f.property in forms)


def _was_compared(verdict: Verdict) -> bool:
    return verdict.outcome is Outcome.PASS or verdict.is_wrong_result
