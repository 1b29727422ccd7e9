"""Pairs each of eager's values that a backend must preserve with the backend's own."""

import numpy as np

from fuzzer.backends.base import Traits
from fuzzer.observation.observe import Observation
from fuzzer.observation.values import Value
from fuzzer.oracle.differences import wrong_structure
from fuzzer.verdict import Difference, Place

_LISTED = 8  # outputs in a message


def paired(
    expected: Observation, actual: Observation, traits: Traits
) -> tuple[dict[Place, Value | None], list[Difference]]:
    """The actual value at each compared place, and the runs whose outputs do not pair up."""
    found: dict[Place, Value | None] = {}
    misshapen = []
    for run, outline in enumerate(expected.outlines):
        wanted, given = expected.outputs(run), actual.outputs(run)
        if traits.keeps_structure:
            shapes = outline, actual.outlines[run] if run < len(actual.outlines) else "nothing"
            outputs = given if shapes[0] == shapes[1] else None
        else:
            shapes, outputs = (_listing(wanted), _listing(given)), _aligned(wanted, given)
        if outputs is None:
            misshapen.append(wrong_structure(run, *shapes))
        places = (at for at in expected.values if at.role == "output" and at.run == run)
        found.update(zip(places, outputs or [], strict=False))
    kept = {"input": traits.writes_back, "buffer": traits.writes_back, "gradient": traits.trains}
    found |= {at: actual.values.get(at) for at in expected.values if kept.get(at.role)}
    return found, misshapen


def _listing(values: list[Value]) -> str:
    types = [value.type for value in values[:_LISTED]] + ["…"] * (len(values) > _LISTED)
    return f"{len(values)} ({', '.join(types)})"


def _aligned(expected: list[Value], actual: list[Value]) -> list[Value] | None:
    """From a flat list, one output for each expected one, or `None` if they do not add up.

    Python numbers and sizes may come back as tensors of any dtype, joined or split in any way.
    What is neither a tensor nor a number need not come back at all.
    """
    pending = [value for value in reversed(actual) if not value.is_text]
    numbers: list[object] = []
    outputs = []
    for position, value in enumerate(expected):
        if value.is_text:
            outputs.append(value)
        elif value.is_tensor:
            if numbers or not pending:
                return None
            found = pending.pop()
            outputs.append(found if found.is_tensor else _as_tensor(found, value))
        else:
            count = value.array.size
            if not count and pending and _is_empty_size(pending[-1], expected[position + 1 :]):
                pending.pop()
            while pending and len(numbers) < count:
                numbers += pending.pop().array.ravel().tolist()
            if len(numbers) < count:
                return None
            array = np.array(numbers[:count]).reshape(value.array.shape)
            outputs.append(Value(value.dtype, array, is_tensor=False))
            del numbers[:count]
    return None if pending or numbers else outputs


def _as_tensor(number: Value, expected: Value) -> Value:
    """A Python number in place of a tensor. It has no dtype to get wrong."""
    return Value(expected.dtype, number.array)


def _is_empty_size(found: Value, later: list[Value]) -> bool:
    """Whether an output stands for the size of a 0-d tensor, and not for the next tensor."""
    wanted_next = bool(later) and later[0].is_tensor and later[0].type == found.type
    return found.array.shape == (0,) and not wanted_next
