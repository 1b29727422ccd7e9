"""Cuts a captured model along its submodules, which the shrinker's own cuts know nothing of."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise, takewhile

from torch import Tensor

from fuzzer.capture.recorder import Capture
from strategies.eager.trace import Trace, try_trace
from strategies.edits.edit import Edit, edit
from strategies.edits.excerpt import excerpt
from strategies.edits.modes import varying
from strategies.program.model import Call, Program, Ref

Ids = tuple[int, ...]

_MAX_PARTS = 12  # into which one submodule is cut
_SEAM = 3  # the calls that are kept on each side of the border between two parts
_STRETCH = 1 << 23  # the elements of the weights in one stretch


def submodule_cuts(capture: Capture, sizes: frozenset[int], program: Program) -> Iterator[Edit]:
    """Propose each child of the submodule that holds the calls, and then the seams between them.

    Those with the fewest weights come first, since they are the quickest to run. Each part lets
    the `sizes` vary, if it can.
    """

    def weight(ids: Ids) -> int:
        calls = tuple(call for call in program.calls if call.id in ids)
        return replace(program, calls=calls, outputs=()).without_unused_leaves().elements

    paths = {call.id: capture.submodules[call.id].split(".") for call in program.calls}
    depth = len(_common(paths.values()))
    runs = [tuple(run) for _, run in groupby(paths, lambda id: paths[id][depth : depth + 1])]
    runs = runs if len(runs) > 1 else [(id,) for id in paths]
    length = -(-len(runs) // _MAX_PARTS) or 1
    parts = [sum(runs[start : start + length], ()) for start in range(0, len(runs), length)]
    seams = [left[-_SEAM:] + right[:_SEAM] for left, right in pairwise(parts)]
    for ids in (*sorted(parts, key=weight), *sorted(seams, key=weight)):
        yield edit(part_of, ids, sizes)


def part_of(program: Program, ids: Ids, sizes: frozenset[int]) -> Program:
    """Return these calls, with dynamic sizes unless a call holds one of them as a constant."""
    part = excerpt(program, ids)
    return dynamic if sizes and try_trace(dynamic := varying(part, sizes)) else part


def stretches(program: Program) -> Iterator[Ids]:
    """Divide the calls into overlapping runs, each with weights that are quick to load.

    A small model is a single run.
    """
    sizes = {leaf.id: leaf.storage.size for leaf in program.leaves}
    ids: list[int] = []
    read: set[int] = set()
    for call in program.calls:
        leaves = {ref.id for ref in call.operands if ref.id in sizes}
        if read and leaves - read and sum(sizes[id] for id in read | leaves) > _STRETCH:
            yield tuple(ids)
            ids, read = ids[-_SEAM:], set()
        ids.append(call.id)
        read |= leaves
    yield tuple(ids)


def repetitions(capture: Capture, whole: Trace, ids: Ids) -> set[int]:
    """Return the last of these calls, and those that its line makes alike in other layers."""

    def likeness(call: Call) -> object:
        constants = call.rewired(lambda _: Ref(0)).arguments
        operands = (whole.interpreter[ref] for ref in call.operands)
        types = [(x.dtype, x.shape, x.stride()) for x in operands if isinstance(x, Tensor)]
        return capture.lines.get(call.id), repr(constants), types, whole.facts[call.id]

    wanted = [likeness(capture.program.call(id)) for id in ids[-1:]]
    return {call.id for call in capture.program.calls if likeness(call) in wanted}


def submodule_of(calls: Sequence[int], capture: Capture) -> str:
    """Return the path of the deepest submodule that holds all these calls."""
    return ".".join(_common(capture.submodules[id].split(".") for id in calls))


def _common(paths: Iterable[list[str]]) -> list[str]:
    levels = zip(*paths, strict=False)
    return [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
