"""Pairs the outputs of a backend that owes only a flat list with those of eager."""

import numpy as np

from fuzzer.oracle.values import Value


def aligned(expected: list[Value], actual: list[Value]) -> list[Value] | None:
    """The actual outputs, one for each expected one, or `None` if they do not add up.

    Python numbers and sizes may come back as tensors of any dtype, joined or split in any way.
    What is neither a tensor nor a number need not come back at all.
    """
    pending = [value for value in reversed(actual) if not value.is_text]
    numbers: list[object] = []
    paired = []
    for position, value in enumerate(expected):
        if value.is_text:
            paired.append(value)
        elif value.is_tensor:
            if numbers or not pending:
                return None
            found = pending.pop()
            paired.append(found if found.is_tensor else _as_tensor(found, value))
        else:
            count = value.array.size
            if not count and pending and _is_empty_size(pending[-1], expected[position + 1 :]):
                pending.pop()
            while pending and len(numbers) < count:
                numbers += pending.pop().array.ravel().tolist()
            if len(numbers) < count:
                return None
            array = np.array(numbers[:count]).reshape(value.array.shape)
            paired.append(Value(value.dtype, array, is_tensor=False))
            del numbers[:count]
    return None if pending or numbers else paired


def _as_tensor(number: Value, expected: Value) -> Value:
    """A Python number has no dtype to get wrong."""
    return Value(expected.dtype, number.array)


def _is_empty_size(found: Value, later: list[Value]) -> bool:
    """Whether an output stands for the size of a 0-d tensor, and not for the next tensor."""
    wanted_next = bool(later) and later[0].type == found.type
    return found.array.shape == (0,) and not wanted_next
