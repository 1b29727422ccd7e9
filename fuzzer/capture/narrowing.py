"""Brings a captured model down to the size of a drawn program, which the shrinker is made for.

The shrinker builds all its candidates before it tries any. With millions of weights, each one is
built only when its turn comes, and the lightest go first.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice, pairwise, takewhile

from fuzzer.capture.recorder import Capture
from fuzzer.identity.trigger import is_wrong_result, symptom_of
from fuzzer.run.runner import Runner
from fuzzer.shrink.edits import Edit, edit, is_simpler
from fuzzer.shrink.shapes import plainer_leaves, smaller_shapes
from fuzzer.subject import Subject
from fuzzer.verdict import Verdict
from strategies.eager.trace import Trace
from strategies.program.excerpt import excerpt
from strategies.program.model import Program, Shape
from strategies.program.modes import varying
from strategies.program.render import source
from strategies.program.storage import Storage

Ids = tuple[int, ...]

_MAX_PARTS = 12  # into which one submodule is cut
_SEAM = 3  # calls on each side of the border between two parts
_LIGHT = 1 << 12  # elements
_PERIOD = 61  # of a pattern: a prime, so that the rows of most shapes differ
_MAX_MISSES = 16  # among the smaller shapes of one program


class Narrowing:
    def __init__(self, runner: Runner, capture: Capture, verdict: Verdict) -> None:
        self._runner, self._capture, self._symptom = runner, capture, symptom_of(verdict)
        self._passed: set[Ids] = set()

    def steps(self) -> Iterator[Program]:
        """Ever smaller programs that fail. There are none if not even the whole capture does."""
        best = None
        whole = ids = tuple(call.id for call in self._capture.program.calls)
        while part := self._first_failing(self._parts(ids)):
            best, ids = part, tuple(call.id for call in part.program.calls)
            yield best.program
        if best is None and (best := self._first_failing([whole])):
            yield best.program
        while best and (best := self._lighter(best)):
            yield best.program

    def _parts(self, ids: Ids) -> Iterator[Ids]:
        """The submodules of the one that holds these calls, and then the seams between them."""
        paths = {id: self._capture.submodules[id].split(".") for id in ids}
        depth = len(_common(paths.values()))
        runs = [tuple(run) for _, run in groupby(ids, lambda id: paths[id][depth : depth + 1])]
        runs = runs if len(runs) > 1 else [(id,) for id in ids]
        length = -(-len(runs) // _MAX_PARTS) or 1
        parts = [sum(runs[start : start + length], ()) for start in range(0, len(runs), length)]
        seams = [left[-_SEAM:] + right[:_SEAM] for left, right in pairwise(parts)]
        for candidates in (parts, seams):
            yield from (part for part in sorted(candidates, key=self._weight) if part != ids)

    def _weight(self, ids: Ids) -> int:
        program = self._capture.program
        calls = tuple(call for call in program.calls if call.id in ids)
        return _elements(replace(program, calls=calls, outputs=()).without_unused_leaves())

    def _first_failing(self, parts: Iterable[Ids]) -> Trace | None:
        for ids in parts:
            if ids not in self._passed and (part := self._excerpt(ids)):
                symptom = self._symptom_of(part)
                if is_cause(symptom, self._symptom):
                    self._symptom = symptom
                    return part
            self._passed.add(ids)
        return None

    def _excerpt(self, ids: Ids) -> Trace | None:
        """With the model's dynamic sizes, unless a call holds one of them as a constant."""
        part = edit(excerpt, ids)(self._capture.program)
        if part and self._capture.varying and self._runner.dynamic:
            return edit(varying, self._capture.varying)(part.program) or part
        return part

    def _lighter(self, best: Trace) -> Trace | None:
        if _elements(best.program) <= _LIGHT:
            return None
        for change in (*islice(_halvings(best), _MAX_MISSES), edit(_patterned)):
            new = change(best.program)
            if new and is_simpler(new, best) and self._symptom_of(new) == self._symptom:
                return new
        return None

    def _symptom_of(self, trace: Trace) -> str:
        return symptom_of(self._runner.judge(Subject(source(trace.program))))


def submodule_of(calls: Sequence[int], capture: Capture) -> str:
    """The deepest one that holds them all."""
    return ".".join(_common(capture.submodules[id].split(".") for id in calls))


def is_cause(part: str, whole: str) -> bool:
    """Of symptoms. Any wrong result counts, since it may reach the outputs as something else."""
    return part == whole or is_wrong_result(part)


def _common(paths: Iterable[list[str]]) -> list[str]:
    levels = zip(*paths, strict=False)
    return [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]


def _halvings(best: Trace) -> Iterator[Edit]:
    """The edits that leave at most half the elements, the boldest first."""
    program = best.program
    found: dict[tuple[int, tuple[Shape, ...]], Edit] = {}
    for change in (*smaller_shapes(program), *plainer_leaves(program)):
        new = change(program)
        if new and 2 * _elements(new.program) <= _elements(program) and is_simpler(new, best):
            shapes = tuple(leaf.shape for leaf in new.program.leaves)
            found.setdefault((_elements(new.program), shapes), change)
    return (found[key] for key in sorted(found))


def _patterned(program: Program) -> Program:
    """Each long storage repeats its first few values."""

    def short(old: Storage) -> Storage:
        return Storage.of(old.id, old.pattern()[:_PERIOD], old.size) if old.size > _LIGHT else old

    return program.with_leaves(*(replace(x, storage=short(x.storage)) for x in program.leaves))


def _elements(program: Program) -> int:
    return sum(leaf.storage.size for leaf in program.leaves)
