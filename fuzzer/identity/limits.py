"""Recognises failures that a documented limit explains: the backend narrows a whole dtype."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from fuzzer.shrink.predicate import FailurePredicate
from fuzzer.triggers.symptom import Symptom
from fuzzer.triggers.trigger import CallPattern, Group, Origin, Trigger
from fuzzer.verdict import Kind
from strategies.dtypes import BY_NAME, name_of
from strategies.eager.facts import Fact, Property
from strategies.eager.trace import Trace
from strategies.edits.edit import edit
from strategies.edits.shapes import cast
from strategies.program.model import Program, Ref

_NARROWER = {torch.int64: torch.int32, torch.float64: torch.float32}


def documented(
    trace: Trace, predicate: FailurePredicate, limits: Mapping[str, str]
) -> tuple[Trigger, str] | None:
    """Return the one trigger of the limit that explains this failure, and the limit in words."""
    if predicate.verdict.kind not in (Kind.VALUE, Kind.NONFINITE):
        return None
    for name, reason in limits.items():
        dtype = BY_NAME[name]
        tensors = [tensor for tensor in _tensors(trace) if tensor.dtype == dtype]
        if any(not tensor.to(_NARROWER[dtype]).to(dtype).equal(tensor) for tensor in tensors):
            if not dtype.is_floating_point:
                return _trigger(dtype, Fact(Property.HUGE)), reason
            # Nearly every float64 loses digits, so the program must also be right in float32.
            narrow = edit(_narrowed, dtype)(trace.program)
            if not narrow or not predicate.holds_alone(narrow):
                return _trigger(dtype), reason
    return None


def _trigger(dtype: torch.dtype, *facts: Fact) -> Trigger:
    pattern = CallPattern(Group.OPERATOR, facts, (), (name_of(dtype),))
    return Trigger(Symptom(Kind.VALUE), (pattern,), origin=Origin())


def _tensors(trace: Trace) -> Iterator[Tensor]:
    for leaf in trace.program.leaves:
        yield from (leaf.tensor(), trace.interpreter[Ref(leaf.id)])
    for call in trace.program.calls:
        yield from (
            value for _, value in trace.interpreter.results(call) if isinstance(value, Tensor)
        )


def _narrowed(program: Program, dtype: torch.dtype) -> Program:
    narrow = _NARROWER[dtype]
    calls = (x.mapped(lambda _, item: narrow if item is dtype else item) for x in program.calls)
    return cast(replace(program, calls=tuple(calls)), dtype, narrow)
