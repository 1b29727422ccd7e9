"""Judges many programs in few runs of the backend, by packing them into one module."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import islice

from fuzzer.oracle.reference import PRECEDENCE
from fuzzer.reach import Reach
from fuzzer.run.members import Member, Pack
from fuzzer.run.runner import Run, Runner
from fuzzer.run.suspicion import likely_culprits
from fuzzer.sandbox.messages import NOTHING, Watch
from fuzzer.subject import Subject
from fuzzer.verdict import Difference, Kind, Outcome, Verdict
from strategies.catalogue.declarations import catalogue
from strategies.eager.facts import Facts, Property
from strategies.eager.inspection import program_facts
from strategies.program.model import Program
from strategies.source.render import source

_MAX_ELEMENTS = 1 << 16  # in a program that shares a compile
# A program that raises spoils its pack, which must then be split. These bound the expected number
# of such programs in a pack. The cheaper a spoiled run is, the more are allowed.
_MIN_RISK, _MAX_RISK = 0.6, 3.0


@dataclass
class Screening:
    """What running some members showed. A verdict from a pack may not hold of a program alone."""

    verdicts: dict[Member, Verdict] = field(default_factory=dict)
    # For a member that passed, its variants that did not.
    variants: defaultdict[Member, list[tuple[Program, Verdict]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    stranded: tuple[Program, Verdict] | None = None  # a pack that raised, although no part did


class PackRunner:
    """Runs wait only as long as the runner's patience, so a timeout here is yet to be confirmed."""

    def __init__(
        self, runner: Runner, quick: bool = False, stage: str | None = None, watch: Watch = NOTHING
    ) -> None:
        """With `quick`, a pack gets fewer replays, so its failures are only likely.

        With `stage`, the backend stops after the stage of that name.
        """
        self.runner, self.stage, self._quick, self._watch = runner, stage, quick, watch
        self.reached: list[tuple[list[Program], Reach]] = []  # by each run, if there are probes
        self._alone: dict[tuple[Subject, str | None], Verdict] = {}

    def stopping_after(self, stage: str | None) -> "PackRunner":
        """Return one for another stage. The two remember their verdicts together."""
        other = copy(self)
        other.stage = stage
        return other

    def alone(self, program: Program, *, again: bool = False) -> Verdict:
        key = subject_of(program), self.stage
        if again or key not in self._alone:
            self._alone[key] = self._run([program], key[0]).verdict
        return self._alone[key]

    def packed(self, programs: Sequence[Program]) -> list[Verdict]:
        """Return a verdict for each. One from a pack may not hold of the program alone."""
        members = list(map(Member, programs))
        verdicts = self.screen(members).verdicts
        return [verdicts[member] for member in members]

    def screen(self, members: Sequence[Member], *, until_a_hang: bool = False) -> Screening:
        """Judge the members, which must have equally many variants, and those variants.

        With `until_a_hang`, the first member that hangs is the last to get a verdict.
        """
        bisection = _Bisection(self, until_a_hang)
        with suppress(_HangError):
            for group in _packs(members, min(_MAX_RISK, _MIN_RISK / min(self.runner.waste, 1))):
                bisection.judge(sorted(group, key=lambda member: _families(member.program)))
        return bisection.found

    def run(self, members: Sequence[Member]) -> Run:
        """Run the members as one module, on their own values and then on each of their variants."""
        programs = [member.program for member in members]
        first = Pack(programs).subject()
        sets = zip(*(member.variants for member in members), strict=True)
        others = [Pack(each).in_place_of(first) for each in sets]
        return self._run(programs, first, self._quick, others)

    def _run(
        self,
        programs: list[Program],
        subject: Subject,
        quick: bool = False,
        others: Sequence[Subject] = (),
    ) -> Run:
        run = self.runner.run(
            subject,
            stage=self.stage,
            timeout=self.runner.patience,
            quick=quick,
            watch=self._watch,
            others=others,
        )
        if run.seen.reach:
            self.reached.append((programs, run.seen.reach))
        return run


class _HangError(Exception):
    pass


class _Bisection:
    """Splits a pack that raises, crashes or hangs, until each member has a verdict."""

    def __init__(self, packs: PackRunner, until_a_hang: bool) -> None:
        self.found = Screening()
        self._packs, self._until_a_hang = packs, until_a_hang
        self._has_looked_early = False

    def judge(self, members: list[Member]) -> None:
        if len(members) == 1 and not members[0].variants:
            self._record(members[0], self._packs.alone(members[0].program))
            return
        pack, run = Pack([member.program for member in members]), self._packs.run(members)
        if shares := _shares(run.verdict, pack):
            self.found.verdicts.update(zip(members, shares, strict=True))
            self._judge_variants(members, run.others)
        elif len(members) == 1:
            self._judge_apart(members[0], run.verdict)
        else:
            accused = [members[i] for i in sorted(pack.owners_of_lines(run.seen.culprits))]
            accused = (
                accused
                if len(accused) == 1
                else self._raising_early(members, run.verdict) or accused
            )
            self._split(members, run.verdict, accused if len(accused) < len(members) else [])
            parts = (self.found.verdicts[member] for member in members)
            is_stranded = all(part.outcome is Outcome.PASS for part in parts)
            if is_stranded and run.verdict.kind in (Kind.ERROR, Kind.CRASH):
                self.found.stranded = self.found.stranded or (pack.whole, run.verdict)

    def _raising_early(self, members: list[Member], spoiled: Verdict) -> list[Member]:
        """Return the members that raise by the quick stage, where they are cheaper to look for."""
        is_worth_it = len(members) > 2 and spoiled.kind is not Kind.TIMEOUT
        is_worth_it &= not (self._packs.stage or self._has_looked_early)
        if not (is_worth_it and (stage := self._packs.runner.quick_stage())):
            return []
        self._has_looked_early = True
        verdicts = self._packs.stopping_after(stage.name).packed([x.program for x in members])
        pairs = zip(members, verdicts, strict=True)
        return [x for x, early in pairs if early.site]

    def _record(self, member: Member, verdict: Verdict) -> None:
        self.found.verdicts[member] = verdict
        if self._until_a_hang and verdict.kind is Kind.TIMEOUT:
            raise _HangError

    def _judge_variants(self, members: list[Member], verdicts: Sequence[Verdict]) -> None:
        """Share out the verdicts on a pack's value sets. The first without one made it raise."""
        sets = zip(*(member.variants for member in members), strict=True)
        for programs, verdict in zip(sets, [*verdicts, None], strict=False):
            shares = _shares(verdict, Pack(programs)) if verdict else self._packs.packed(programs)
            for member, program, share in zip(members, programs, shares, strict=False):
                if share.kind and self.found.verdicts[member].outcome is Outcome.PASS:
                    self.found.variants[member].append((program, share))

    def _judge_apart(self, member: Member, verdict: Verdict) -> None:
        """A crash or a hang may have come from any of a member's value sets."""
        is_unclear = verdict.kind in (Kind.CRASH, Kind.TIMEOUT)
        self._record(member, self._packs.alone(member.program) if is_unclear else verdict)
        if self.found.verdicts[member].outcome is Outcome.PASS:
            alone = ((program, self._packs.alone(program)) for program in member.variants)
            self.found.variants[member] += islice((each for each in alone if each[1].kind), 1)

    def _split(self, members: list[Member], spoiled: Verdict, accused: list[Member]) -> None:
        """Judge the members of a pack that has raised, starting with the least suspicious.

        The backend was handling those that are `accused` when it raised.
        """
        likely = accused or likely_culprits(members, spoiled)
        self.judge(rest := [member for member in members if member not in likely])
        alike = [
            self.found.verdicts[x] for x in rest if self.found.verdicts[x].site == spoiled.site
        ]
        if any(not accused or verdict.explanation == spoiled.explanation for verdict in alike):
            self.judge(likely)
        elif len(likely) > 1:
            self._split(likely, spoiled, [])  # The cause is here, so a run is spared.
        elif spoiled.outcome is Outcome.UNSUPPORTED:
            self._record(likely[0], spoiled)
        else:
            self.judge(likely)


def subject_of(program: Program) -> Subject:
    return Subject(source(program), options=program.options, is_invalid=bool(program.invalid))


def modes_of(program: Program) -> Facts:
    """Return the facts that all the members of a pack must share."""
    shared = (
        Property.BACKWARD,
        Property.DYNAMIC,
        Property.OPTION,
        Property.REPEATS,
        Property.AUTOCAST,
    )
    return frozenset(fact for fact in program_facts(program) if fact.property in shared)


def is_packable(program: Program) -> bool:
    small = program.elements <= _MAX_ELEMENTS
    return small and bool(program.calls) and not program.tupled


def _packs(members: Sequence[Member], most_risk: float) -> Iterator[list[Member]]:
    filling: dict[object, list[Member]] = defaultdict(list)
    for member in sorted(members, key=lambda member: member.risk):
        program = member.program
        # Beside a graph break, what a compiler would refuse runs in eager and seems to pass.
        modes = modes_of(program), program.autocast, program.has_graph_break
        kind = modes if is_packable(program) and not program.invalid else member
        if filling[kind] and sum(each.risk for each in (*filling[kind], member)) > most_risk:
            yield filling.pop(kind)
        filling[kind].append(member)
    yield from filling.values()


def in_pack_order(programs: Sequence[Program]) -> list[Program]:
    return sorted(programs, key=_families)


def _families(program: Program) -> list[str]:
    """Return a key that groups similar calls. A library call between fused ones splits a kernel."""
    return [catalogue()[call.op].family for call in program.calls]


def _shares(verdict: Verdict, pack: Pack) -> list[Verdict]:
    """Return a verdict for each member, or none if the pack's verdict cannot be shared out."""
    if verdict.outcome is Outcome.PASS:
        return [verdict] * len(pack.members)
    if not verdict.differences or verdict.kind is Kind.STRUCTURE:
        return []
    shares: list[list[Difference]] = [[] for _ in pack.members]
    for difference in verdict.differences:
        shares[pack.owner(difference.place)].append(difference)
    return [_narrowed(verdict, share) if share else Verdict(Outcome.PASS) for share in shares]


def _narrowed(verdict: Verdict, share: list[Difference]) -> Verdict:
    first = min(share, key=lambda difference: PRECEDENCE.index(difference.kind))
    return replace(verdict, kind=first.kind, explanation=first.summary, differences=tuple(share))
