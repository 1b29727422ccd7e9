"""Pairs each of eager's values that a backend must preserve with the backend's own."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from fuzzer.backends.base import Traits
from fuzzer.observation.observe import Observation
from fuzzer.observation.values import Value
from fuzzer.oracle.differences import wrong_structure
from fuzzer.verdict import Difference, Place

_LISTED = 8  # outputs in a message
_FIRST_ITEM = "output[0]."

_Keyed = dict[str | int, Value]


def paired(
    expected: Observation, actual: Observation, traits: Traits
) -> tuple[dict[Place, Value | None], list[Difference]]:
    """The actual value at each compared place, and the runs whose outputs do not pair up."""
    found: dict[Place, Value | None] = {}
    misshapen = []
    for run, outline in enumerate(expected.outlines):
        wanted, given = expected.outputs(run), actual.outputs(run)
        outputs: Sequence[Value | None] | None
        if traits.keeps_structure:
            shapes = outline, actual.outlines[run] if run < len(actual.outlines) else "nothing"
            outputs = given if shapes[0] == shapes[1] else None
        else:
            keyed = _keyed(expected, run), _keyed(actual, run)
            if any(isinstance(key, str) and key in keyed[0] for key in keyed[1]):
                shapes, outputs = (outline, actual.outlines[run]), _by_key(*keyed)
            else:  # A backend that has none of the keys has named its outputs anew.
                shapes, outputs = (_listing(wanted), _listing(given)), _aligned(wanted, given)
        if outputs is None:
            misshapen.append(wrong_structure(run, *shapes))
        places = (at for at in expected.values if at.role == "output" and at.run == run)
        found.update((at, x) for at, x in zip(places, outputs or [], strict=False) if x)
    kept = {"input": traits.writes_back, "buffer": traits.writes_back, "gradient": traits.trains}
    found |= {at: actual.values.get(at) for at in expected.values if kept.get(at.role)}
    return found, misshapen


def _by_key(wanted: _Keyed, given: _Keyed) -> list[Value | None] | None:
    """The backend's outputs in the order of eager's keys, or `None` if it has only some keys."""
    needed = {key for key, value in wanted.items() if not value.is_text}
    if not needed <= given.keys() <= wanted.keys():
        return None
    outputs: list[Value | None] = []
    for key, value in wanted.items():
        found = given.get(key)
        if found and not (value.is_text or found.is_text):
            found = (_aligned([value], [found]) or [found])[0]
        outputs.append(None if value.is_opaque else found)
    return outputs


def _keyed(observation: Observation, run: int) -> _Keyed:
    """The outputs by their names, and those without one by their order among such.

    A list of one item around all the outputs is no part of their names.
    """
    unnamed, keyed = count(), dict[str | int, Value]()
    places = [at for at in observation.values if at.role == "output" and at.run == run]
    names = [observation.names.get(at, "") for at in places]
    is_wrapped = all(name.startswith(_FIRST_ITEM) for name in names)
    for at, name in zip(places, names, strict=True):
        key = name.removeprefix(_FIRST_ITEM * is_wrapped)
        keyed[key if key and key not in keyed else next(unnamed)] = observation.values[at]
    return keyed


def _listing(values: list[Value]) -> str:
    types = [value.type for value in values[:_LISTED]] + ["…"] * (len(values) > _LISTED)
    return f"{len(values)} ({', '.join(types)})"


def _aligned(expected: list[Value], actual: list[Value]) -> list[Value | None] | None:
    """From a flat list, one output for each expected one, or `None` if they do not add up.

    Python numbers and sizes may come back as tensors of any dtype, joined or split in any way.
    What is neither a tensor nor a number need not come back, and is then `None`. But if any label
    does, they all must.
    """
    pending = [value for value in reversed(actual) if not value.is_text]
    numbers: list[object] = []
    labels = [value for value in reversed(actual) if _is_label(value)]
    if len(labels) not in (0, sum(map(_is_label, expected))):
        return None
    outputs: list[Value | None] = []
    for position, value in enumerate(expected):
        if value.is_text:
            outputs.append(labels.pop() if labels and _is_label(value) else None)
        elif value.is_tensor:
            if numbers or not pending:
                return None
            found = pending.pop()
            outputs.append(found if found.is_tensor else _as_tensor(found, value))
        else:
            size = value.array.size
            if not size and pending and _is_empty_size(pending[-1], expected[position + 1 :]):
                pending.pop()
            while pending and len(numbers) < size:
                numbers += pending.pop().array.ravel().tolist()
            if len(numbers) < size:
                return None
            array = np.array(numbers[:size]).reshape(value.array.shape)
            outputs.append(Value(value.dtype, array, is_tensor=False))
            del numbers[:size]
    return None if pending or numbers else outputs


def _is_label(value: Value) -> bool:
    """Whether it is text that the model chose, unlike `None` or an object that is only a type."""
    return value.is_text and not value.is_opaque and value.dtype not in ("NoneType", "device")


def _as_tensor(number: Value, expected: Value) -> Value:
    """A Python number in place of a tensor. It has no dtype to get wrong."""
    return Value(expected.dtype, number.array)


def _is_empty_size(found: Value, later: list[Value]) -> bool:
    """Whether an output stands for the size of a 0-d tensor, and not for the next tensor."""
    wanted_next = bool(later) and later[0].is_tensor and later[0].type == found.type
    return found.array.shape == (0,) and not wanted_next
