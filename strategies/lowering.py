"""The operators that one call comes down to, in ATen and in its decompositions."""

import warnings
from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from strategies.catalogue import catalogue
from strategies.machine import InvalidError, Machine
from strategies.program import Argument, Call, Leaf, Program, Ref, Slice
from strategies.trace import Trace, traced

_MOST = 16  # pieces; a recurrent layer has hundreds
_PUBLIC = {"_softmax": "softmax", "_log_softmax": "log_softmax"}
_INTERNAL = ("half_to_float", "device", "layout", "pin_memory", "memory_format")


def pieces(program: Program) -> Iterator[Trace]:
    """A program for each other operator that the first call runs, on the operands that it gets."""
    call, recorder = program.calls[0], _Recorder()
    machine = Machine.loaded(program)
    try:
        with recorder, warnings.catch_warnings(action="ignore"):
            machine.run(call)
    except InvalidError:
        return  # a decomposition is stricter than eager
    for piece in recorder.pieces:
        if piece.calls[0].op != call.op and (trace := traced(piece)):
            yield trace


@cache
def _decompositions() -> dict[Any, Any]:
    return dict(torch.export.default_decompositions().materialize())


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.pieces: list[Program] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if len(self.pieces) < _MOST and (piece := _piece(func, args, kwargs)):
            self.pieces.append(piece)
        if decompose := _decompositions().get(func):
            with self:
                if (result := decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        return func(*args, **kwargs)


def _piece(func: Any, args: Any, kwargs: dict[str, Any]) -> Program | None:
    schema = func._schema.arguments
    given = dict(zip((a.name for a in schema), args, strict=False)) | kwargs
    for argument in schema:
        value = given.get(argument.name)
        is_default = not isinstance(value, Tensor) and value == argument.default_value
        if argument.name in _INTERNAL or (argument.has_default_value() and is_default):
            given.pop(argument.name, None)
    op = func.overloadpacket.__name__.removesuffix("_")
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
            leaves.append(Leaf.of(next(ids), value))
            return Ref(leaves[-1].id)
        return tuple(map(converted, value)) if isinstance(value, list | tuple) else value

    arguments = {"input" if key == "self" else key: converted(v) for key, v in given.items()}
    spellings = [s for s in catalogue()[op].fitting(arguments) if not s.writes]
    if not spellings:
        return None
    output = Ref(0, (0,) if len(func._schema.returns) > 1 else ())
    return Program(tuple(leaves), (Call(0, op, spellings[0].name, arguments),), (output,))
