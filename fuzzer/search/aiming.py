"""Finds small programs that reach the functions in focus, so that the search can mutate them."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from fuzzer.jobs import Reaching
from fuzzer.reach import Aim, Reach, common, union, without
from fuzzer.results import Searched
from fuzzer.run.members import Member
from fuzzer.run.packing import PackRunner
from strategies.eager.trace import try_trace
from strategies.edits.excerpt import excerpt
from strategies.encoding import from_json, to_json
from strategies.program.model import Program

_SHARE = 0.25  # of a job's time, which may go into lines that are not changed themselves
_ENOUGH = 8  # parents, after which one is added only if it reaches new lines


class Aiming:
    def __init__(self, aim: Aim, reaching: Sequence[Reaching]) -> None:
        self._aim, self._changed, self._lines = aim, aim.changed, aim.lines
        self._reaching = list(reaching)
        self._started, self._spent = time.monotonic(), 0.0

    def parents(self) -> list[Program]:
        """Return those that reach changed lines, or else those that reach their functions."""
        known = [each for each in self._reaching if each.program]
        on_target = [each for each in known if common(each.reach, self._changed)]
        is_all_reached = not without(self._changed, union(each.reach for each in known))
        chosen = on_target if is_all_reached else [*on_target * 3, *known]
        return [from_json(each.program or "") for each in chosen]

    def count(self, packs: PackRunner, found: Searched) -> None:
        """Count what a batch has reached. A pack counts as one program, which is the least."""
        found.on_target = union(common(reach, self._changed) for _, reach in packs.reached)
        for goal in self._aim.goals:
            reaching: set[int] = set()
            for programs, reach in sorted(packs.reached, key=lambda run: len(run[0])):
                if reach.get(goal.path, 0) & goal.changed and reaching.isdisjoint(
                    map(id, programs)
                ):
                    reaching.update(map(id, programs))
                    found.hits += Counter([str(goal)])

    def learn(self, packs: PackRunner, found: Searched, is_aimed: bool) -> None:
        """Look for one more parent in a batch. One that `is_aimed` is like those that there are."""
        explained = union(each.reach for each in self._reaching)
        wanted = [without(self._changed, explained)]
        if self._spent < _SHARE * (time.monotonic() - self._started):
            wanted.append(without(self._lines, explained))
            wanted += [self._changed] * (len(self._reaching) < _ENOUGH and not is_aimed)
        runs = sorted(packs.reached, key=lambda run: len(run[0]))
        leads = ((run, new) for lines in wanted for run in runs if (new := common(run[1], lines)))
        if lead := next(leads, None):
            started, ((programs, _), lines) = time.monotonic(), lead
            self._reaching.append(parent := self._isolated(programs, lines, packs))
            found.reaching.append(parent)
            self._spent += time.monotonic() - started

    def _isolated(self, programs: list[Program], lines: Reach, packs: PackRunner) -> Reaching:
        """Return one of the programs that reaches some of the lines, with few calls."""

        def reach_of(packs: PackRunner, some: Sequence[Program]) -> Reach:
            return packs.run([*map(Member, some)]).seen.reach

        if stage := packs.runner.quick_stage():
            early = packs.stopping_after(stage.name)
            packs = early if common(reach_of(early, programs), lines) else packs
        run = partial(reach_of, packs)

        def reaches(some: Sequence[Program]) -> bool:
            return bool(some and common(run(some), lines))

        program = _cut(_one_of(programs, reaches), reaches)
        reach = common(run([program]), self._lines)
        return Reaching(to_json(program), reach) if common(reach, lines) else Reaching(None, lines)


Test = Callable[[Sequence[Program]], bool]


def _one_of(programs: Sequence[Program], reaches: Test) -> Program:
    while middle := len(programs) // 2:
        programs = programs[:middle] if reaches(programs[:middle]) else programs[middle:]
    return programs[0]


def _cut(program: Program, reaches: Test) -> Program:
    """Return a single call of the program if one will do, or else the calls that are needed."""
    ids = [call.id for call in program.calls]

    def part(kept: Sequence[int]) -> list[Program]:
        return [trace.program] if (trace := try_trace(excerpt(program, kept))) else []

    if len(ids) < 2:
        return program
    if reaches(singles := [single for id in ids for single in part([id])]):
        return _one_of(singles, reaches)
    best = program
    for id in reversed(ids.copy()):
        if len(ids) > 2 and reaches(smaller := part([other for other in ids if other != id])):
            (best,), ids = smaller, [other for other in ids if other != id]
    return best
