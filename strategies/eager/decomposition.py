"""Finds the simpler operators into which a compiler or a device decomposes a program."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from typing import Any

import torch
from torch import Tensor

from strategies.catalogue.declarations import catalogue, operators_with
from strategies.eager.dispatch import DispatchMode, lazy_values_resolved
from strategies.eager.interpreter import InvalidProgramError
from strategies.eager.trace import Trace, run_source, try_trace
from strategies.program.model import Argument, Call, Leaf, Program, Ref, Slice
from strategies.program.storage import Storage

_MAX_PIECES = 24  # A recurrent layer decomposes into hundreds of calls.
_MAX_ALIKE = 3  # The most pieces that have the same operator and the same kind of layout.
_PUBLIC_NAMES = {
    "_softmax": "softmax",
    "_log_softmax": "log_softmax",
    "log_sigmoid_forward": "logsigmoid",
}
_COMPOSITE_KEYS = (
    torch.DispatchKey.CompositeExplicitAutograd,
    torch.DispatchKey.CompositeExplicitAutogradNonFunctional,
)
_INTERNAL_ARGUMENTS = ("half_to_float", "device", "layout", "pin_memory", "memory_format")


def pieces(program: Program, *, eager: bool) -> Iterator[Trace]:
    """Yield a one-call program for each operator that this program decomposes into.

    Each piece has the operands that the operator received. If `eager` is true, the program is
    decomposed as on a device, by ATen's composite kernels. Otherwise it is decomposed as by a
    compiler, with the default decompositions of `torch.export`.
    """
    recorder = _Recorder(eager)
    try:
        run_source(program, recorder)
    except (InvalidProgramError, LookupError, RuntimeError, TypeError, ValueError):
        return  # A decomposition may reject a call that eager accepts.
    others = (piece for piece in recorder.pieces if _key(piece, eager) != _key(program, eager))
    yield from filter(None, map(try_trace, others))


def _key(program: Program, eager: bool) -> object:
    """Return a value by which a piece that merely repeats the whole program is recognised.

    On a device each overload has its own kernel, so there the number of tensors matters too.
    """
    tensors = len(program.leaves) if eager else None
    return [call.op for call in program.calls], program.has_gradients, tensors


@cache
def _decompositions() -> dict[Any, Any]:
    return dict(torch.export.default_decompositions().materialize())


def _composite(func: Any) -> Callable[..., Any] | None:
    """Return the C++ kernel used by a device that does not implement this operator, if any."""
    keys = (key for key in _COMPOSITE_KEYS if func.has_kernel_for_dispatch_key(key))
    return next((partial(func._op_dk, key) for key in keys), None)


class _Recorder(DispatchMode):
    """Records each ATen call as a piece, and then does the same inside its decomposition."""

    def __init__(self, eager: bool) -> None:
        super().__init__()
        self.pieces: list[Program] = []
        self._eager = eager
        self._counts: Counter[tuple[str, bool]] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with lazy_values_resolved():
            return self._recorded(func, args, kwargs)

    def _recorded(self, func: Any, args: Any, kwargs: Any) -> Any:
        kwargs = kwargs or {}
        if self._eager and func.is_view:
            return func(*args, **kwargs)
        writes = self._eager and func.overloadpacket.__name__.endswith("_")
        if len(self.pieces) < _MAX_PIECES and (piece := _piece(func, args, kwargs, writes)):
            kind = piece.calls[0].op, all(leaf.is_compact for leaf in piece.leaves)
            self._counts[kind] += 1
            if self._counts[kind] <= _MAX_ALIKE:
                self.pieces.append(piece)
        if decompose := _composite(func) if self._eager else _decompositions().get(func):
            with self:
                if (result := decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        return func(*args, **kwargs)


def _piece(func: Any, args: Any, kwargs: dict[str, Any], writes: bool) -> Program | None:
    """Return an ATen call as a one-call program, or None if the catalogue has no such call."""
    schema = func._schema.arguments
    given = dict(zip((a.name for a in schema), args, strict=False)) | kwargs
    for argument in schema:
        value = given.get(argument.name)
        is_default = not isinstance(value, Tensor) and value == argument.default_value
        if argument.name in _INTERNAL_ARGUMENTS or (argument.has_default_value() and is_default):
            given.pop(argument.name, None)
    op = func.overloadpacket.__name__.removesuffix("_").removeprefix("linalg_")
    op = _PUBLIC_NAMES.get(op, op)
    if op in ("index", "_unsafe_index"):
        index = [Slice() if item is None else item for item in given.pop("indices")]
        op, given = "getitem", {**given, "index": index}
    if op not in operators_with():
        return None
    leaves: list[Leaf] = []
    ids = count(1)

    def converted(value: Any) -> Argument:
        if isinstance(value, Tensor):
            id = next(ids)
            # Keep the layout of the tensor that is written to, since a device may mishandle it.
            if writes and not leaves:
                leaves.append(Leaf.viewing(id, Storage.under(id, value), value))
            else:
                leaves.append(Leaf.of(id, value))
            return Ref(id)
        return tuple(map(converted, value)) if isinstance(value, list | tuple) else value

    arguments = {"input" if key == "self" else key: converted(v) for key, v in given.items()}
    spellings = [s for s in catalogue()[op].fitting(arguments) if s.writes == writes]
    if not spellings:
        return None
    has_several = len(func._schema.returns) > 1 and op not in _PUBLIC_NAMES.values()
    result = Ref(0, (0,)) if has_several else Ref(0)
    output = Ref(1) if writes else result
    return Program(tuple(leaves), (Call(0, op, spellings[0].name, arguments),), (output,))
