"""A wrong result, put into words and numbers."""

import numpy as np

from fuzzer.oracle.tolerance import Tolerance, distance
from fuzzer.oracle.values import Array, Value
from fuzzer.verdict import Difference, Element, Kind, Place

_SHOWN = 32  # elements


def name_of(place: Place) -> str:
    match place.role, place.key:
        case "gradient", int():
            name = f"gradient of input {place.key}"
        case "gradient", _:
            name = f"gradient of {place.key}"
        case "output", _:
            name = f"output {place.key}"
        case _:
            name = f"{place.role} {place.key} after the call"
    return f"{name} in run {place.run + 1}" if place.run else name


def wrong_type(place: Place, expected: Value, actual: Value | None) -> Difference | None:
    """The difference, if it is one that leaves no elements to compare."""
    if actual is None or not (expected.is_tensor and actual.is_tensor):
        kind = Kind.STRUCTURE
        if actual and (expected.type, expected.array.shape) == (actual.type, actual.array.shape):
            return None
    elif expected.array.shape != actual.array.shape:
        kind = Kind.SHAPE
    elif expected.dtype != actual.dtype:
        kind = Kind.DTYPE
    else:
        return None
    found = actual.type if actual else "nothing"
    summary = f"{name_of(place)}: expected {expected.type}, got {found}"
    return Difference(place, _kind_at(place, kind), summary, expected.type, found)


def wrong_structure(run: int, expected: str, actual: str) -> Difference:
    summary = f"outputs{f' in run {run + 1}' if run else ''}: expected {expected}, got {actual}"
    return Difference(Place("output", 0, run), Kind.STRUCTURE, summary, expected, actual)


def wrong_elements(
    place: Place, expected: Value, actual: Value, tolerance: Tolerance, nonfinite: Array
) -> Difference:
    """`nonfinite` marks the elements at which the handling of NaN or Inf may be the cause."""
    wrong = tolerance.wrong(expected.array, actual.array).ravel()
    allowed = tolerance.allowed(expected.array).ravel()
    ordinary = wrong & ~nonfinite.ravel()
    candidates = np.flatnonzero(ordinary if ordinary.any() else wrong)
    errors = distance(expected.array.ravel()[candidates], actual.array.ravel()[candidates])
    worst = int(candidates[np.argmax(errors - allowed[candidates])])

    def element(position: int) -> Element:
        return Element(
            tuple(map(int, np.unravel_index(position, expected.array.shape))),
            str(expected.array.flat[position]),
            str(actual.array.flat[position]),
            f"{allowed[position]:.3g}",
            bool(wrong[position]),
        )

    shown = element(worst)
    summary = (
        f"{name_of(place)}: {wrong.sum():,} of {wrong.size:,} elements differ; "
        f"at {list(shown.index)} expected {shown.expected}, got {shown.actual} "
        f"(allowed error {shown.allowed})"
    )
    start = max(0, min(worst - _SHOWN // 2, wrong.size - _SHOWN))
    neighbours = tuple(map(element, range(start, min(start + _SHOWN, wrong.size))))
    kind = _kind_at(place, Kind.VALUE) if ordinary.any() else Kind.NONFINITE
    return Difference(place, kind, summary, expected.type, actual.type, neighbours)


def _kind_at(place: Place, kind: Kind) -> Kind:
    return Kind.MUTATION if place.role in ("input", "buffer") else kind
