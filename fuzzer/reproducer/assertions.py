"""The last lines of a short reproducer, which compare the backend's result with eager's."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.testing._comparison import default_tolerances

from fuzzer.oracle.tolerance import Tolerance
from fuzzer.reproducer.checks import written
from fuzzer.reproducer.requirements import Requirements, Row
from fuzzer.verdict import Difference, Element, Kind, Place

# The oracle's allowed error bounds the worst case. A correct backend stays this far below it.
_HEADROOM = 16
# What the message of a failed assertion holds, if the backend is wrong in the recorded way.
_WRONG_VALUES = "are not (close|equal)|not a right answer"
_MESSAGES = {
    Kind.DTYPE: "attribute 'dtype' do not match",
    Kind.SHAPE: "attribute 'shape' do not match|length of the sequences mismatch",
    Kind.STRUCTURE: "length of the sequences mismatch|No comparison pair|number of outputs",
    Kind.ALIAS: "memory with",
}


class InexpressibleError(Exception):
    """The failure cannot be shown in a few lines with these calls."""


@dataclass(frozen=True)
class Side:
    """The expressions by which a script reaches the tensors of eager's run, or of the backend's."""

    name: str  # of the variable that holds its outputs
    model: str
    inputs: str | tuple[str, ...]  # a variable that holds them all, or a variable for each
    dynamic: bool
    outline: str
    returns: str = "nested"  # as in Template
    to_torch: str = "{}"

    def outputs(self, run: int) -> str:
        return self.name + f"[{run}]" * self.dynamic

    def flat_outputs(self, run: int) -> str:
        if self.returns == "nested" and self.outline == "_":
            return f"[{self.outputs(run)}]"
        return self.outputs(run) if self.returns == "flat" else f"tree_leaves({self.outputs(run)})"

    def at(self, place: Place) -> str:
        """Return the output, input or buffer at a place, or what a gradient is taken of."""
        key = place.key
        if isinstance(key, str):
            if all(part.isidentifier() for part in key.split(".")):
                return f"{self.model}.{key}"
            getter = "get_buffer" if place.role == "buffer" else "get_parameter"
            return f"{self.model}.{getter}({key!r})"
        if place.role == "output" and self.returns == "nested":
            return self.to_torch.format(self.outputs(place.run) + _paths(self.outline)[key])
        if place.role == "output":
            return self.to_torch.format(f"{self.flat_outputs(place.run)}[{key}]")
        if isinstance(self.inputs, tuple):
            return self.inputs[key]
        return f"{self.inputs}{f'[{place.run}]' * self.dynamic}[{key}]"


def message_of(kind: Kind) -> str:
    """Return a pattern for the message with which the assertions fail on a wrong result."""
    return _MESSAGES.get(kind, _WRONG_VALUES)


def assertions(
    required: Requirements, ours: Side, eager: Side, keywords: list[str]
) -> Iterator[str]:
    """Yield statements that compare the wrong result, or all that are simple if none is wrong."""
    verdict = required.verdict
    wrong = next((each for each in verdict.differences if each.kind is verdict.kind), None)
    if wrong and wrong.kind is Kind.STRUCTURE:
        yield _structure(wrong.place.run, ours, eager, required.structure)
    elif wrong and wrong.partner:
        yield from _aliasing(wrong, wrong.partner, ours)
    else:
        for row in _compared(required, wrong):
            yield from _closeness(row, wrong, ours, eager, keywords)


def _compared(required: Requirements, wrong: Difference | None) -> list[Row]:
    rows = list({row.place: row for row in required.rows}.values())
    if wrong:
        return [row for row in rows if row.place == wrong.place]
    last = max((row.place.run for row in rows), default=0)
    outputs = [row for row in rows if row.place.role == "output" and row.place.run == last]
    return outputs + [row for row in rows if row.place.role == "gradient"][:1]


def _structure(run: int, ours: Side, eager: Side, is_kept: bool) -> str:
    if is_kept:
        return f"torch.testing.assert_close({ours.outputs(run)}, {eager.outputs(run)})"
    if ours.returns == "nested":
        raise InexpressibleError
    count = len(_paths(eager.outline))
    return f'assert len({ours.flat_outputs(run)}) == {count}, "wrong number of outputs"'


def _aliasing(wrong: Difference, partner: Place, ours: Side) -> Iterator[str]:
    yield f"a, b = {ours.at(wrong.place)}.untyped_storage(), {ours.at(partner)}.untyped_storage()"
    if "does not share" in wrong.summary:
        yield 'assert a.data_ptr() == b.data_ptr(), "in eager, a shares memory with b"'
    else:
        yield 'assert a.data_ptr() != b.data_ptr(), "in eager, a shares no memory with b"'


def _closeness(
    row: Row, wrong: Difference | None, ours: Side, eager: Side, keywords: list[str]
) -> Iterator[str]:
    place = row.place
    actual, expected = ours.at(place), eager.at(place)
    if place.role == "gradient":
        for side in (eager, ours):
            outputs = side.flat_outputs(place.run)
            yield f"({side.name}_grad,) = gradients({outputs}, [{side.at(place)}])"
        actual, expected = f"{ours.name}_grad", f"{eager.name}_grad"
    if not row.expected.is_tensor and (ours.returns, ours.to_torch) != ("nested", "{}"):
        # A Python number may come back as a tensor of any dtype.
        actual = f"torch.as_tensor({ours.at(place).removeprefix('torch.from_dlpack')})"
        expected, keywords = f"torch.as_tensor({expected})", [*keywords, "check_dtype=False"]
    index, options = "", _whole(row, wrong)
    if options is None and wrong and wrong.elements:
        index, options = _one_element(row, wrong.elements[0])
        if ties := _other_right_integers(row, wrong.elements[0]):
            right = ", ".join([f"{expected}{index}.item()", *map(str, ties)])
            yield f'assert {actual}{index}.item() in ({right}), "not a right answer"'
            return
    if options is not None:
        options += ["equal_nan=True"] * bool(np.isnan(row.expected.array).any())
        arguments = [actual + index, expected + index, *options, *keywords]
        yield f"torch.testing.assert_close({', '.join(arguments)})"
    elif row.tolerance and row.expected.is_tensor:  # no one tolerance suits all of its values
        yield f"assert {actual}.shape == {expected}.shape"


def _whole(row: Row, wrong: Difference | None) -> list[str] | None:
    """Return the tolerances with which the whole tensor can be compared, or None if there are none.

    They must catch the wrong element and pass a correct backend. The defaults are preferred.
    """
    if wrong and not wrong.elements:  # the dtype or the shape, which is checked first
        return []
    if row.tolerance is None or row.answers:
        return None
    allowed, own = row.tolerance.allowed(row.expected.array), row.tolerance
    explicit = [f"rtol={own.rtol:.3g}", f"atol={own.atol:.3g}"]
    for tolerance, options in ((_default(row), []), (Tolerance(own.rtol, own.atol), explicit)):
        limit = tolerance.base(row.expected.array)
        catches = not wrong or not _error(wrong.elements[0]) <= limit[wrong.elements[0].index]
        if catches and (allowed <= _HEADROOM * limit).all():
            return options
    return None


def _one_element(row: Row, element: Element) -> tuple[str, list[str]]:
    """Return the subscript of a wrong element, and the tolerances with which to compare it."""
    assert row.tolerance
    index = str(list(element.index)) if element.index else ""
    allowed = row.tolerance.allowed(row.expected.array)[element.index]
    default = _default(row).base(row.expected.array)[element.index]
    if not _error(element) <= default and allowed <= _HEADROOM * default:
        return index, []
    return index, ["rtol=0", f"atol={written(np.asarray(allowed))}"]


def _other_right_integers(row: Row, element: Element) -> list[int]:
    """Return the answers beside eager's that are right for an index, if a tie allows any."""
    expected = row.expected.array
    position = int(np.ravel_multi_index(element.index, expected.shape)) if element.index else 0
    if expected.dtype.kind not in "iu" or position not in row.answers:
        return []
    return sorted({value for value, _ in row.answers[position]} - {int(expected.flat[position])})


def _default(row: Row) -> Tolerance:
    """Return the tolerance of `torch.testing.assert_close`."""
    dtype = getattr(torch, row.expected.dtype if row.expected.is_tensor else "float64")
    is_inexact = row.expected.array.dtype.kind in "fc"
    return Tolerance(*default_tolerances(dtype)) if is_inexact else Tolerance()


def _error(element: Element) -> float:
    """Return how far an element is from eager's, which is NaN if that is no number."""
    try:
        return abs(complex(element.actual) - complex(element.expected)) or float("nan")
    except ValueError:  # True or False
        return float("nan")


def _paths(outline: str) -> list[str]:
    """Return the subscripts of each leaf, such as `[1][0]` for the second of `(_, (_, _))`."""
    paths, position = [], list[int]()
    for mark in outline:
        if mark == "(":
            position.append(0)
        elif mark == ")":
            position.pop()
        elif mark == ",":
            position[-1] += 1
        elif mark == "_":
            paths.append("".join(f"[{i}]" for i in position))
    return paths
