"""Judges many programs in few runs of the backend, by packing them into one module."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from statistics import fmean

import torch

from fuzzer.oracle.reference import PRECEDENCE
from fuzzer.run.members import Pack
from fuzzer.run.runner import Runner
from fuzzer.subject import Subject
from fuzzer.verdict import Difference, Kind, Outcome, Verdict
from strategies.catalogue.declarations import catalogue
from strategies.dtypes import name_of
from strategies.eager.facts import Facts, Property
from strategies.eager.inspection import program_facts
from strategies.program.model import Program
from strategies.program.render import source

_MAX_ELEMENTS = 1 << 16  # in a program that shares a compile
# A program that raises spoils its pack, which must then be split. These bound the expected number
# of such programs in a pack. The cheaper a spoiled run is, the more are allowed.
_MIN_RISK, _MAX_RISK = 0.6, 3.0
_BY_CHANCE = 0.03  # that a program is to blame although nothing points to it


@dataclass(frozen=True, eq=False)
class _Member:
    program: Program
    risk: float


Verdicts = dict[_Member, Verdict]


class HangError(Exception):
    def __init__(self, program: Program, verdict: Verdict) -> None:
        self.program, self.verdict = program, verdict


class PackRunner:
    """Runs wait only as long as the runner's patience, so a timeout here is yet to be confirmed."""

    def __init__(
        self, runner: Runner, quick: bool = False, gives_up: bool = False, stage: str | None = None
    ) -> None:
        """With `quick`, a pack gets fewer replays, so its failures are only likely.

        With `gives_up`, the first program that hangs by itself raises HangError.
        With `stage`, the backend stops after the stage of that name.
        """
        self.runner, self._quick, self._gives_up = runner, quick, gives_up
        self.stage = stage
        # Packs that raised, although no part of them did.
        self.stranded: list[tuple[Program, Verdict]] = []
        self._alone: dict[Subject, Verdict] = {}

    def alone(self, program: Program, *, again: bool = False) -> Verdict:
        subject = subject_of(program)
        if again or subject not in self._alone:
            self._alone[subject] = self._judge(subject)
        if self._gives_up and self._alone[subject].kind is Kind.TIMEOUT:
            raise HangError(program, self._alone[subject])
        return self._alone[subject]

    def packed(self, programs: Sequence[Program], risks: Sequence[float] = ()) -> list[Verdict]:
        """Return a verdict for each. One from a pack may not hold of the program alone.

        `risks` says how likely each is to spoil a pack, so that safe ones share large packs.
        """
        members = list(map(_Member, programs, risks or repeat(0.0)))
        verdicts: dict[_Member, Verdict] = {}
        risk = min(_MAX_RISK, _MIN_RISK / min(self.runner.waste, 1))
        for group in _packs(members, risk):
            verdicts |= self._bisected(sorted(group, key=_families))
        return [verdicts[member] for member in members]

    def _judge(self, subject: Subject, quick: bool = False) -> Verdict:
        timeout = self.runner.patience
        return self.runner.judge(subject, timeout=timeout, quick=quick, stage=self.stage)

    def _bisected(self, members: list[_Member]) -> Verdicts:
        programs = [member.program for member in members]
        if len(members) == 1:
            return {members[0]: self.alone(programs[0])}
        pack = Pack(programs)
        verdict = self._judge(pack.subject(), self._quick)
        if verdict.outcome is Outcome.PASS:
            return dict.fromkeys(members, verdict)
        if verdict.differences and verdict.kind is not Kind.STRUCTURE:
            return dict(zip(members, _shares(verdict, pack), strict=True))
        accused = [members[i] for i in sorted(pack.owners_of_lines(self.runner.culprits))]
        found = self._split(members, verdict, accused if len(accused) < len(members) else [])
        is_stranded = all(part.outcome is Outcome.PASS for part in found.values())
        if is_stranded and verdict.kind in (Kind.ERROR, Kind.CRASH) and not self.stranded:
            self.stranded.append((pack.whole, verdict))
        return found

    def _split(self, members: list[_Member], spoiled: Verdict, accused: list[_Member]) -> Verdicts:
        """Judge the members of a pack that has raised, starting with the least suspicious.

        The backend was handling those that are `accused` when it raised.
        """
        likely = accused or _likely(members, spoiled)
        found = self._bisected([member for member in members if member not in likely])
        alike = [verdict for verdict in found.values() if verdict.site == spoiled.site]
        if any(not accused or verdict.explanation == spoiled.explanation for verdict in alike):
            return found | self._bisected(likely)
        if len(likely) > 1:
            return found | self._split(likely, spoiled, [])  # The cause is here: a run is spared.
        is_refused = spoiled.outcome is Outcome.UNSUPPORTED
        return found | {likely[0]: spoiled if is_refused else self.alone(likely[0].program)}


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


def _packs(members: list[_Member], most_risk: float) -> Iterator[list[_Member]]:
    filling: dict[object, list[_Member]] = defaultdict(list)
    for member in sorted(members, key=lambda member: member.risk):
        program = member.program
        # Beside a graph break, what a compiler would refuse runs in eager and seems to pass.
        modes = modes_of(program), program.autocast, program.has_graph_break
        kind = modes if is_packable(program) and not program.invalid else member
        if filling[kind] and sum(each.risk for each in (*filling[kind], member)) > most_risk:
            yield filling.pop(kind)
        filling[kind].append(member)
    yield from filling.values()


def _families(member: _Member) -> list[str]:
    """Return a key that groups similar calls. A library call between fused ones splits a kernel."""
    return [catalogue()[call.op].family for call in member.program.calls]


def _likely(members: list[_Member], spoiled: Verdict) -> list[_Member]:
    """Return the members that are risky or named in the error, or else half of them."""
    text = f"{spoiled.site} {spoiled.explanation}".lower()

    def is_said(word: str) -> bool:
        """An operator's name may be part of another, as in `aten_amax` or `_cdist_forward`."""
        return word in text and bool(
            re.search(rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])", text)
        )

    named = {member: set(filter(is_said, _words(member.program))) for member in members}
    sharers = Counter(word for words in named.values() for word in words)
    odds = {
        member: (_BY_CHANCE + member.risk) * (_BY_CHANCE + sum(sharers[w] ** -2 for w in words))
        for member, words in named.items()
    }
    usual = fmean(odds.values())
    standing_out = [member for member in members if odds[member] > 1.5 * usual]
    return standing_out or sorted(members, key=odds.__getitem__)[(len(members) + 1) // 2 :]


def _words(program: Program) -> Iterator[str]:
    for call in program.calls:
        yield call.op
        yield call.spelling.rpartition(".")[2].lower().removesuffix("_")
    yield from (name_of(leaf.dtype) for leaf in program.leaves if leaf.dtype != torch.float32)


def _shares(verdict: Verdict, pack: Pack) -> Iterator[Verdict]:
    """Yield a verdict for each member, from its own part of the differences in the pack."""
    shares: list[list[Difference]] = [[] for _ in pack.members]
    for difference in verdict.differences:
        shares[pack.owner(difference.place)].append(difference)
    for share in shares:
        if not share:
            yield Verdict(Outcome.PASS)
            continue
        first = min(share, key=lambda difference: PRECEDENCE.index(difference.kind))
        yield replace(verdict, kind=first.kind, explanation=first.summary, differences=tuple(share))
