"""Verdicts on programs, in as few runs of the backend as packing allows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fuzzer.bench import Bench
from fuzzer.oracle.reference import PRECEDENCE
from fuzzer.subject import Subject
from fuzzer.verdict import Difference, Kind, Outcome, Verdict
from strategies.facts import BACKWARD, DYNAMIC, whole_facts
from strategies.pack import apart, pack
from strategies.program import Program
from strategies.render import names_of, source

_MOST_ELEMENTS = 1 << 16  # in a program that shares a compile


class HangError(Exception):
    def __init__(self, program: Program, verdict: Verdict) -> None:
        self.program, self.verdict = program, verdict


class Trials:
    """Runs wait only as long as the bench's patience, so a timeout here is yet to be confirmed."""

    def __init__(self, bench: Bench, quick: bool = False, gives_up: bool = False) -> None:
        """With `quick`, a pack gets fewer replays, so its failures are only likely.

        With `gives_up`, the first program that hangs by itself raises HangError.
        """
        self.bench, self._quick, self._gives_up = bench, quick, gives_up
        # Packs that raised, although no part of them did.
        self.stranded: list[tuple[Program, Verdict]] = []
        self._alone: dict[str, Verdict] = {}

    def alone(self, program: Program, *, again: bool = False) -> Verdict:
        text = source(program)
        if again or text not in self._alone:
            self._alone[text] = self.bench.judge(Subject(text), timeout=self.bench.patience)
        if self._gives_up and self._alone[text].kind is Kind.TIMEOUT:
            raise HangError(program, self._alone[text])
        return self._alone[text]

    def packed(self, programs: Sequence[Program]) -> list[Verdict]:
        """A verdict for each. One that comes from a pack may not hold of the program alone."""
        groups: dict[object, list[int]] = {}
        for i, program in enumerate(programs):
            groups.setdefault(modes_of(program) if is_packable(program) else i, []).append(i)
        verdicts: dict[int, Verdict] = {}
        for group in groups.values():
            verdicts.update(zip(group, self._bisected([programs[i] for i in group]), strict=True))
        return [verdicts[i] for i in range(len(programs))]

    def _bisected(self, members: list[Program]) -> list[Verdict]:
        if len(members) == 1:
            return [self.alone(members[0])]
        whole = pack(members)
        verdict = self.bench.judge(
            Subject(source(whole)), timeout=self.bench.patience, quick=self._quick
        )
        if verdict.outcome is Outcome.PASS:
            return [verdict] * len(members)
        if verdict.differences and verdict.kind is not Kind.STRUCTURE:
            return list(_shares(verdict, members, whole))
        found = self._split(members, verdict)
        is_stranded = all(part.outcome is Outcome.PASS for part in found)
        if is_stranded and verdict.kind in (Kind.ERROR, Kind.CRASH) and not self.stranded:
            self.stranded.append((whole, verdict))
        return found

    def _split(self, members: list[Program], spoiled: Verdict) -> list[Verdict]:
        """Verdicts on members that are known to spoil a pack together."""
        likely, rest = _parts(members, spoiled)
        found = dict(zip(rest, self._bisected([members[i] for i in rest]), strict=True))
        remaining = [members[i] for i in likely]
        if any(verdict.site == spoiled.site for verdict in found.values()):
            verdicts = self._bisected(remaining)
        elif len(remaining) > 1:
            verdicts = self._split(remaining, spoiled)  # the cause is here, so that run is spared
        else:
            is_refused = spoiled.outcome is Outcome.UNSUPPORTED
            verdicts = [spoiled if is_refused else self.alone(remaining[0])]
        found.update(zip(likely, verdicts, strict=True))
        return [found[i] for i in range(len(members))]


def modes_of(program: Program) -> frozenset[str]:
    return whole_facts(program) & {BACKWARD, DYNAMIC}


def is_packable(program: Program) -> bool:
    small = sum(leaf.storage.size for leaf in program.leaves) <= _MOST_ELEMENTS
    return small and bool(program.calls) and not program.tupled


def _parts(members: list[Program], verdict: Verdict) -> tuple[list[int], list[int]]:
    """The members whose operators the error names, and the rest; or else two halves."""
    words = set(
        re.findall(
            r"[a-z][a-z0-9]*(?:_[a-z0-9]+)*", f"{verdict.site} {verdict.explanation}".lower()
        )
    )
    everyone = range(len(members))
    named = [i for i in everyone if not words.isdisjoint(_words(members[i]))]
    if not 0 < len(named) <= len(members) // 2:
        named = list(everyone[: len(members) // 2])
    return named, [i for i in everyone if i not in named]


def _words(program: Program) -> Iterator[str]:
    for call in program.calls:
        yield call.op
        yield call.spelling.rpartition(".")[2].lower().removesuffix("_")


def _shares(verdict: Verdict, members: list[Program], whole: Program) -> Iterator[Verdict]:
    """Each member's part of the differences in its pack."""
    placed = list(apart(members))
    owners = {
        node.id: i for i, member in enumerate(placed) for node in member.leaves + member.calls
    }
    # A module's own state, such as a count of batches, goes by the name of the module.
    held = {name.split(".")[1]: id for id, name in names_of(whole).items() if "self." in name}
    shares: list[list[Difference]] = [[] for _ in members]
    for difference in verdict.differences:
        role, key = difference.place.role, difference.place.key
        if isinstance(key, str):
            id = held[key.partition(".")[0]]
        else:
            id = whole.outputs[key].id if role == "output" else whole.inputs[key].id
        shares[owners[max(id, ~id)]].append(difference)
    for share in shares:
        if not share:
            yield Verdict(Outcome.PASS)
            continue
        first = min(share, key=lambda difference: PRECEDENCE.index(difference.kind))
        yield replace(verdict, kind=first.kind, explanation=first.summary, differences=tuple(share))
