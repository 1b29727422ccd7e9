"""Judges a batch, and works out which of its programs to hand on as suspects."""

from collections import Counter
from collections.abc import Sequence
from random import Random

from fuzzer.filing.suspects import suspect
from fuzzer.results import Searched
from fuzzer.run.members import Member
from fuzzer.run.packing import PackRunner, is_packable
from fuzzer.search.neighbours import with_neighbours
from fuzzer.search.steering import Steering
from fuzzer.triggers.known import resembled
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.catalogue.declarations import catalogue
from strategies.coverage import Tally, add
from strategies.eager.facts import Fact, Facts, Property, key_of
from strategies.eager.trace import Trace, try_trace
from strategies.edits.excerpt import excerpt
from strategies.edits.value_sets import value_sets
from strategies.program.model import Program

Judged = list[tuple[Trace, Verdict]]

_SUSPECTS_A_HINT = 2  # after which others with that hint are seldom handed on


class Triage:
    """The work on one batch. A run that stops after an early stage can only add suspects."""

    def __init__(
        self, packs: PackRunner, steering: Steering, hints: Counter[str], random: Random
    ) -> None:
        """`hints` counts the suspects that the campaign has had, and is added to."""
        self.found = Searched()
        self.gain = 0.0  # what the suspects with new hints are worth
        self._packs, self._steering, self._hints, self._random = packs, steering, hints, random
        self._passed: list[Program] = []

    def run(self, batch: Sequence[Trace]) -> None:
        judged, variants = self._screened(batch, self._variants(batch))
        for each, verdict in judged:
            self.found.verdicts[verdict.outcome] += 1
            if _was_compared(verdict) and not self._packs.stage:
                self.found.operators += len(each.program.calls)
        self._passed = [each.program for each, verdict in judged if verdict.outcome is Outcome.PASS]
        judged += variants
        while judged:
            judged = self._narrowed(judged)

    def _variants(self, batch: Sequence[Trace]) -> list[tuple[Program, ...]]:
        """Return each program's value sets, if the backend can run them on one compile."""
        programs = [each.program for each in batch]
        is_fit = all(is_packable(x) and not (x.has_later_calls or x.invalid) for x in programs)
        runner = self._packs.runner
        if not (is_fit and runner.traits.reusable) or runner.target.expect_kernel:
            return [()] * len(batch)
        return value_sets(programs, self._random)

    def _screened(
        self, traces: Sequence[Trace], variants: Sequence[tuple[Program, ...]] = ()
    ) -> tuple[Judged, Judged]:
        """Return the verdicts on programs, and on the worst failing variant of each that passed.

        Each further hang would cost a wait, so the programs that come after one get no verdict.
        """
        pairs = zip(traces, variants or [()] * len(traces), strict=True)
        members = {Member(x.program, self._steering.risk(x), sets): x for x, sets in pairs}
        screening = self._packs.screen(list(members), until_a_hang=True)
        if screening.stranded and (whole := try_trace(screening.stranded[0])):
            self._hand_on(whole, screening.stranded[1])
        worst = (
            min(each, key=lambda x: x[1].minor) for each in screening.variants.values() if each
        )
        return (
            [(members[member], verdict) for member, verdict in screening.verdicts.items()],
            [(trace, verdict) for program, verdict in worst if (trace := try_trace(program))],
        )

    def _narrowed(self, judged: Judged) -> Judged:
        """Settle what can be settled, and return the verdicts on what is left of the others.

        A longer program that does not pass may hold several bugs. So the calls that fail alone, or
        that meet a known trigger, are cut out of it, and the rest is judged again.
        """
        rests: list[Trace | None] = []
        parts: dict[Trace, tuple[Verdict, dict[Trace, int]]] = {}
        for each, verdict in judged:
            calls = each.program.calls
            if verdict.outcome in (Outcome.PASS, Outcome.UNDEFINED) or len(calls) < 2:
                self._settle(each, verdict)
            elif (known := self._known_calls(each, verdict)) is not None:
                rests.append(_without(each, known) if known else None)
            elif verdict.minor or verdict.kind in (Kind.ALIAS, Kind.TIMEOUT):
                self._settle(each, verdict)
            else:
                alone = {try_trace(excerpt(each.program, {call.id})): call.id for call in calls}
                parts[each] = verdict, {part: id for part, id in alone.items() if part}
        verdicts = dict(self._screened([part for _, own in parts.values() for part in own])[0])
        for each, (verdict, own) in parts.items():
            guilty = [
                id for part, id in own.items() if part in verdicts and _is_guilty(verdicts[part])
            ]
            if not guilty:
                self._settle(each, verdict)
            elif len(each.program.calls) - len(guilty) > 1:
                rests.append(_without(each, guilty))
        for part, verdict in verdicts.items():
            self._settle(part, verdict)
        return self._screened([rest for rest in rests if rest])[0]

    def _known_calls(self, trace: Trace, verdict: Verdict) -> Sequence[int] | None:
        """Count a known failure that explains a verdict, and return the calls that meet it."""
        if not (known := next(resembled(self._steering.known, trace, verdict), None)):
            return None
        ids = known.trigger.calls_in(trace) or ()
        # A trigger that many passing programs meet is too wide, and may be hiding another bug.
        ops = (trace.program.call(id).op for id in ids)
        doubt = max((self._steering.innocence(op, known.failure) for op in ops), default=0)
        if self._random.random() < doubt / 2:
            return None
        self.found.recurred[known.failure] += 1
        return ids

    def _settle(self, trace: Trace, verdict: Verdict) -> None:
        if not self._packs.stage:
            self._tally(trace, verdict)
        is_longer = len(trace.program.calls) > 1  # It has been looked up already.
        if verdict.kind and (is_longer or self._known_calls(trace, verdict) is None):
            self._hand_on(trace, verdict)

    def _hand_on(self, trace: Trace, verdict: Verdict) -> None:
        runner = self._packs.runner
        new = suspect(trace, verdict, runner.target, self._steering.known)
        seen = self._hints[new.hint]
        self._hints[new.hint] += 1
        if seen >= _SUSPECTS_A_HINT and self._random.random() * seen > 1:
            self.found.repeats += 1
            return
        may_need_its_pack = verdict.is_wrong_result and not verdict.minor and self._passed
        if may_need_its_pack and self._packs.alone(trace.program).outcome is Outcome.PASS:
            small = try_trace(with_neighbours(trace.program, self._passed, self._packs))
            if not (small and (verdict := self._packs.alone(small.program)).differences):
                self.found.vanished += 1
                return
            new = suspect(small, verdict, runner.target, self._steering.known)
        self.found.suspects.append(new)
        self.gain += 0 if seen else new.worth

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
            add(self.found.coverage, learned)
            self._steering.learn(learned)


def _without(trace: Trace, ids: Sequence[int]) -> Trace | None:
    kept = trace.facts.keys() - set(ids)
    return try_trace(excerpt(trace.program, kept)) if kept else None


def _of_forms(op: str, facts: Facts) -> Facts:
    """Return those facts of a call that it has only because the program has features."""
    forms = (Property.PASSED_IN, Property.COMPUTED, Property.DATA_DEPENDENT)
    return facts if catalogue()[op].feature else frozenset(f for f in facts if f.property in forms)


def _is_guilty(verdict: Verdict) -> bool:
    return verdict.outcome in (Outcome.FAIL, Outcome.UNSUPPORTED)


def _was_compared(verdict: Verdict) -> bool:
    return verdict.outcome is Outcome.PASS or verdict.is_wrong_result
