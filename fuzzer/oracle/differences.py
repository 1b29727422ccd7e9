"""A wrong result, put into words and numbers."""

import numpy as np

from fuzzer.observation.values import Array, Value
from fuzzer.oracle.tolerance import Tolerance, distance
from fuzzer.verdict import Difference, Element, Kind, Place

_MAX_RANKED = 1 << 20  # Of more wrong elements, the worst are picked from an even sample.
_SHOWN = 8  # elements


def wrong_type(place: Place, name: str, expected: Value, actual: Value | None) -> Difference | None:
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
    summary = f"{name}: expected {expected.type}, got {found}"
    return Difference(place, _kind_at(place, kind), summary, expected.type, found)


def wrong_structure(run: int, expected: str, actual: str) -> Difference:
    summary = f"outputs{f' in run {run + 1}' if run else ''}: expected {expected}, got {actual}"
    return Difference(Place("output", 0, run), Kind.STRUCTURE, summary, expected, actual)


def wrong_aliasing(place: Place, name: str, value: Value, other: str, shares: bool) -> Difference:
    """`shares` says whether the output at this place should share memory with the other tensor."""
    found = "does not share" if shares else "shares"
    summary = (
        f"{name}: {found} memory with {other}, {'as it does' if shares else 'unlike'} in eager"
    )
    return Difference(place, Kind.ALIAS, summary, value.type, value.type)


def wrong_elements(
    place: Place,
    name: str,
    expected: Value,
    actual: Value,
    tolerance: Tolerance,
    *,
    nonfinite: Array,
    excused: Array,
) -> Difference:
    """The difference in values.

    `nonfinite` marks the elements at which the handling of NaN or Inf may be the cause, and
    `excused` those that a less accurate formula or another choice in a tie explains.
    """
    wrong = np.flatnonzero(tolerance.wrong(expected.array, actual.array))
    allowed = tolerance.allowed(expected.array).ravel()
    is_nonfinite, is_excused = nonfinite.ravel()[wrong], excused.ravel()[wrong]
    some = slice(None, None, 1 + len(wrong) // _MAX_RANKED)
    at = wrong[some]
    excess = distance(expected.array.ravel()[at], actual.array.ravel()[at]) - allowed[at]
    worst = at[np.lexsort((-excess, is_excused[some], is_nonfinite[some]))[:_SHOWN]]
    elements = tuple(
        Element(
            tuple(map(int, np.unravel_index(position, expected.array.shape))),
            str(expected.array.flat[position]),
            str(actual.array.flat[position]),
            f"{allowed[position]:.3g}",
            wrong=True,
        )
        for position in worst
    )
    shown = elements[0]
    summary = (
        f"{name}: {len(wrong):,} of {expected.array.size:,} elements differ; "
        f"at {list(shown.index)} expected {shown.expected}, got {shown.actual} "
        f"(allowed error {shown.allowed})"
    )
    kind = Kind.NONFINITE if is_nonfinite.all() else _kind_at(place, Kind.VALUE)
    minor = bool((is_nonfinite | is_excused).all())
    return Difference(place, kind, summary, expected.type, actual.type, elements, minor)


def _kind_at(place: Place, kind: Kind) -> Kind:
    return Kind.MUTATION if place.role in ("input", "buffer") else kind
