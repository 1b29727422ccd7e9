"""Shrink passes that make leaves smaller and plainer. Eager rejects the edits that do not fit."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from strategies.catalogue.declarations import signature_of
from strategies.edits.edit import Edit, edit
from strategies.edits.sizes import resized_call
from strategies.program.model import Argument, Call, Leaf, Program, Ref
from strategies.program.storage import Storage

Ids = tuple[int, ...]

_PLAIN_DTYPES = (torch.float32, torch.int64, torch.int32)


def plainer_leaves(program: Program) -> Iterator[Edit]:
    for ids in groups(program):
        yield edit(_compact, ids)
        yield edit(as_inputs, ids)
        yield edit(_unformatted, ids)
        yield from (edit(_filled_out, ids, size) for size in (1, 2))
    for call in program.calls:
        if len(set(call.operands)) < len(call.operands):
            yield edit(_unshared, call.id)
    for dtype in dict.fromkeys(leaf.dtype for leaf in program.leaves):
        yield from (edit(cast, dtype, new) for new in _PLAIN_DTYPES)


def smaller_shapes(program: Program) -> Iterator[Edit]:
    leaves = program.leaves
    for ids in groups(program):
        shapes = [leaf.shape for leaf in leaves if leaf.id in ids]
        rank = max(map(len, shapes), default=0)
        for most in (1, 2, 3):
            yield from (edit(_capped, ids, most, spared) for spared in range(rank))
        for axis in range(-rank, 0):
            yield edit(_without_axis, ids, axis)
            size = max(shape[axis] for shape in shapes if len(shape) >= -axis)
            for new in _less(size):
                yield from (edit(_narrowed, ids, axis, new, tail) for tail in (False, True))
        yield edit(_flattened, ids)
    for size in sorted({size for leaf in leaves for size in leaf.shape}):
        for new in _less(size):
            yield from (edit(_resized, size, new, arguments) for arguments in (False, True))
            if any(other > size and not other % size for leaf in leaves for other in leaf.shape):
                yield edit(_scaled, size, new)


def groups(program: Program) -> Iterator[Ids]:
    """Yield the ids of all the leaves together, and then of each leaf alone."""
    ids = tuple(leaf.id for leaf in program.leaves)
    yield ids
    yield from ((id,) for id in ids[:8] if len(ids) > 1)


def chosen(program: Program, ids: Ids) -> Iterator[Leaf]:
    return (leaf for leaf in program.leaves if leaf.id in ids)


def cast(program: Program, old: torch.dtype, new: torch.dtype) -> Program:
    """Change a dtype, keeping layouts and aliasing. Floats are rounded away from zero."""

    def converted(leaf: Leaf) -> Leaf:
        values = leaf.storage.pattern()
        if old.is_floating_point and not new.is_floating_point:
            values = (values.sign() * values.abs().ceil()).nan_to_num(0, 0, 0).long()
        storage = leaf.storage.holding(values.to(new))
        role = "buffer" if leaf.role == "parameter" and not new.is_floating_point else leaf.role
        gradient = leaf.requires_grad and new.is_floating_point
        return replace(leaf, storage=storage, role=role, requires_grad=gradient)

    return program.with_leaves(*(converted(leaf) for leaf in program.leaves if leaf.dtype == old))


def _less(size: int) -> list[int]:
    return sorted({new for new in (1, 2, size // 8, (size + 1) // 2, size - 1) if 0 < new < size})


def _compact(program: Program, ids: Ids) -> Program:
    return program.with_leaves(*(leaf.holding(leaf.tensor()) for leaf in chosen(program, ids)))


def as_inputs(program: Program, ids: Ids) -> Program:
    return program.with_leaves(*(replace(leaf, role="input") for leaf in chosen(program, ids)))


def _unformatted(program: Program, ids: Ids) -> Program:
    return program.with_leaves(*(replace(leaf, format=None) for leaf in chosen(program, ids)))


def _filled_out(program: Program, ids: Ids, size: int) -> Program:
    """Give elements to empty leaves, and a dimension to 0-d ones."""

    def filled(leaf: Leaf) -> Leaf:
        if not leaf.shape:
            return leaf.holding(leaf.tensor().expand(size))
        ones = torch.ones([old or size for old in leaf.shape], dtype=leaf.dtype)
        return leaf.holding(ones) if 0 in leaf.shape else leaf

    return program.with_leaves(*map(filled, chosen(program, ids)))


def _unshared(program: Program, id: int) -> Program:
    """If a call takes a leaf twice, pass a copy the second time."""
    call, seen = program.call(id), set()
    twins: list[Leaf] = []

    def twin(ref: Ref) -> Ref:
        if ref in seen:
            leaf = replace(program.leaf(ref.id), id=program.next_id + len(twins))
            twins.append(leaf.holding(leaf.tensor()))
            return Ref(leaf.id)
        seen.add(ref)
        return ref

    call = call.rewired(twin)
    return program.with_leaves(*twins).with_call(call)


def _sliced(leaf: Leaf, sizes: list[int], tail: bool = False) -> Leaf:
    if sizes == list(leaf.shape):
        return leaf
    sizes = [max(size, 2) if dim in leaf.dynamic else size for dim, size in enumerate(sizes)]
    view = leaf.tensor()[tuple(slice(-size, None) if tail else slice(size) for size in sizes)]
    if leaf.is_compact:
        return leaf.holding(view)
    # The layout may be what fails, so it stays, in as little storage as it needs.
    order = sorted(range(view.ndim), key=view.stride, reverse=True)
    if leaf.tensor().permute(order).is_contiguous() and leaf.storage.size == leaf.tensor().numel():
        dense = leaf.holding(view.permute(order))
        strides = tuple(dense.strides[order.index(dim)] for dim in range(view.ndim))
        return replace(dense, shape=tuple(view.shape), strides=strides)
    offset = int(view.storage_offset())
    last = sum((size - 1) * step for size, step in zip(view.shape, leaf.strides, strict=True))
    storage = Storage.of(leaf.storage.id, leaf.storage.tensor()[: offset + last + 1])
    return replace(leaf, storage=storage, shape=tuple(view.shape), offset=offset)


def _capped(program: Program, ids: Ids, most: int, spared: int) -> Program:
    """Cut every dimension but the last `spared` down to the size `most`."""

    def sizes(leaf: Leaf) -> list[int]:
        free = len(leaf.shape) - spared
        return [min(size, most) if dim < free else size for dim, size in enumerate(leaf.shape)]

    return program.with_leaves(*(_sliced(leaf, sizes(leaf)) for leaf in chosen(program, ids)))


def _narrowed(program: Program, ids: Ids, axis: int, most: int, tail: bool) -> Program:
    def sizes(leaf: Leaf) -> list[int]:
        dims = enumerate(leaf.shape, -len(leaf.shape))
        return [min(size, most) if dim == axis else size for dim, size in dims]

    return program.with_leaves(*(_sliced(x, sizes(x), tail) for x in chosen(program, ids)))


def _without_axis(program: Program, ids: Ids, axis: int) -> Program:
    """Remove an axis, and renumber the `dim` arguments that refer to later ones."""

    def without(leaf: Leaf) -> Leaf:
        gone = len(leaf.shape) + axis
        dynamic = tuple(dim - (dim > gone) for dim in leaf.dynamic if dim != gone)
        shape, strides = (s[:gone] + s[gone + 1 :] for s in (leaf.shape, leaf.strides))
        less = replace(leaf, shape=shape, strides=strides, dynamic=dynamic)
        return less.holding(less.tensor()) if leaf.is_compact else less

    def recounted(key: str, item: Argument) -> Argument:
        return item - 1 if "dim" in key and type(item) is int and item > rank + axis else item

    leaves = [leaf for leaf in chosen(program, ids) if len(leaf.shape) >= max(-axis, 2)]
    rank = len(leaves[0].shape)
    calls = tuple(call.mapped(recounted) for call in program.calls)
    return replace(program, calls=calls).with_leaves(*map(without, leaves))


def _flattened(program: Program, ids: Ids) -> Program:
    leaves = (leaf for leaf in chosen(program, ids) if leaf.shape and not leaf.dynamic)
    return program.with_leaves(*(leaf.holding(leaf.tensor().flatten()) for leaf in leaves))


def _resized(program: Program, old: int, new: int, arguments: bool) -> Program:
    """Change one size wherever it occurs, so that sizes which must agree still do."""

    def resized(call: Call) -> Call:
        """An argument that the change makes equal to its default is left out."""
        after = resized_call(call, old, new)
        changed = {key: x for key, x in after.arguments.items() if x != call.arguments[key]}
        parameters = (p for p in signature_of(call) if p.key in changed)
        return after.without({p.key for p in parameters if p.is_default(changed[p.key])})

    if arguments:
        program = replace(program, calls=tuple(map(resized, program.calls)))
    return program.with_leaves(
        *(_sliced(x, [new if size == old else size for size in x.shape]) for x in program.leaves)
    )


def _scaled(program: Program, old: int, new: int) -> Program:
    """Change a size and its multiples, as the three stacked projections of attention need."""

    def sizes(leaf: Leaf) -> list[int]:
        return [size if size % old else size // old * new for size in leaf.shape]

    return program.with_leaves(*(_sliced(leaf, sizes(leaf)) for leaf in program.leaves))
