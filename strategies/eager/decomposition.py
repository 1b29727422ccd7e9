"""The operators that a program comes down to, under a compiler or on a device."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from strategies.catalogue.declarations import catalogue
from strategies.eager.interpreter import InvalidProgramError
from strategies.eager.trace import Trace, run_source, try_trace
from strategies.program.model import Argument, Call, Leaf, Program, Ref, Slice
from strategies.program.storage import Storage

_MOST, _MAX_ALIKE = 24, 3  # pieces; a recurrent layer has hundreds
_PUBLIC = {
    "_softmax": "softmax",
    "_log_softmax": "log_softmax",
    "log_sigmoid_forward": "logsigmoid",
}
_COMPOSITE = (
    torch.DispatchKey.CompositeExplicitAutograd,
    torch.DispatchKey.CompositeExplicitAutogradNonFunctional,
)
_INTERNAL = ("half_to_float", "device", "layout", "pin_memory", "memory_format")


def pieces(program: Program, *, eager: bool) -> Iterator[Trace]:
    """A program for each other operator that this one runs, on the operands that it gets.

    A compiler follows the decompositions. In `eager`, a device follows ATen's composite kernels.
    """
    recorder = _Recorder(eager)
    try:
        run_source(program, recorder)
    except (InvalidProgramError, LookupError, RuntimeError, TypeError, ValueError):
        return  # a decomposition is stricter than eager
    others = (piece for piece in recorder.pieces if _gist(piece, eager) != _gist(program, eager))
    yield from filter(None, map(try_trace, others))


def _gist(program: Program, eager: bool) -> object:
    """What makes a piece the program itself. On a device, an overload is a kernel of its own."""
    return [call.op for call in program.calls], program.has_gradients, len(program.leaves) * eager


@cache
def _decompositions() -> dict[Any, Any]:
    return dict(torch.export.default_decompositions().materialize())


def _composite(func: Any) -> Callable[..., Any] | None:
    """The C++ kernel that a device gets for an operator that it does not implement itself."""
    keys = (key for key in _COMPOSITE if func.has_kernel_for_dispatch_key(key))
    return next((partial(func._op_dk, key) for key in keys), None)


class _Recorder(TorchDispatchMode):
    def __init__(self, eager: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.pieces: list[Program] = []
        self._eager = eager
        self._counts: Counter[tuple[str, bool]] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._eager and func.is_view:
            return func(*args, **kwargs)
        writes = self._eager and func.overloadpacket.__name__.endswith("_")
        if len(self.pieces) < _MOST and (piece := _piece(func, args, kwargs, writes)):
            kind = piece.calls[0].op, all(leaf.is_compact for leaf in piece.leaves)
            self._counts[kind] += 1
            self.pieces += [piece] * (self._counts[kind] <= _MAX_ALIKE)
        if decompose := _composite(func) if self._eager else _decompositions().get(func):
            with self:
                if (result := decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        return func(*args, **kwargs)


def _piece(func: Any, args: Any, kwargs: dict[str, Any], writes: bool) -> Program | None:
    schema = func._schema.arguments
    given = dict(zip((a.name for a in schema), args, strict=False)) | kwargs
    for argument in schema:
        value = given.get(argument.name)
        is_default = not isinstance(value, Tensor) and value == argument.default_value
        if argument.name in _INTERNAL or (argument.has_default_value() and is_default):
            given.pop(argument.name, None)
    op = func.overloadpacket.__name__.removesuffix("_").removeprefix("linalg_")
    op = _PUBLIC.get(op, op)
    if op in ("index", "_unsafe_index"):
        index = [Slice() if item is None else item for item in given.pop("indices")]
        op, given = "getitem", {**given, "index": index}
    if op not in catalogue():
        return None
    leaves: list[Leaf] = []
    ids = count(1)

    def converted(value: Any) -> Argument:
        if isinstance(value, Tensor):
            id = next(ids)
            if writes and not leaves:  # the target, whose layout a device may get wrong
                leaves.append(Leaf.viewing(id, Storage.under(id, value), value))
            else:
                leaves.append(Leaf.of(id, value))
            return Ref(id)
        return tuple(map(converted, value)) if isinstance(value, list | tuple) else value

    arguments = {"input" if key == "self" else key: converted(v) for key, v in given.items()}
    spellings = [s for s in catalogue()[op].fitting(arguments) if s.writes == writes]
    if not spellings:
        return None
    has_several = len(func._schema.returns) > 1 and op not in _PUBLIC.values()
    output = Ref(1) if writes else Ref(0, (0,) * has_several)
    return Program(tuple(leaves), (Call(0, op, spellings[0].name, arguments),), (output,))
