"""What one case has that the simplest case lacks, so that its scripts hold nothing more."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_leaves

from fuzzer.backends.base import Backend, Traits, uncompiled
from fuzzer.observation.observe import autocast_of, global_state_kept, learned_positions, observe
from fuzzer.observation.values import Value, leaves, tensor_leaves, value_of
from fuzzer.oracle.reference import Reference
from fuzzer.oracle.tolerance import Tolerance
from fuzzer.subject import Subject, loaded
from fuzzer.verdict import Difference, Kind, Place, Verdict

_IDLE = Backend(uncompiled(lambda model, inputs: ()), traits=Traits(writes_back=True))

Answers = Mapping[int, list[tuple[Any, float]]]
"""By an element's flat position, the answers that are as right as eager's, with allowed errors."""


@dataclass(frozen=True)
class Row:
    """One tensor or number that a script compares."""

    name: str
    place: Place
    expected: Value
    tolerance: Tolerance | None  # None if even the shape is undefined
    answers: Answers = field(default_factory=dict)


@dataclass(frozen=True)
class Requirements:
    subject: Subject
    verdict: Verdict
    rows: tuple[Row, ...]
    roles: frozenset[str]  # of the places that are compared
    aliases: tuple[Difference, ...]  # the outputs that are wrong in the memory that they share
    outline: str  # how the outputs nest
    seeds: tuple[str, ...]  # the statements that seed the generators it draws from
    learned: tuple[int, ...]  # the positions of the inputs that require a gradient
    writes: bool  # eager changes an input or a buffer
    strided: bool  # an input is not contiguous
    dynamic: bool
    autocast: bool  # the model is called in an autocast region
    must_raise: bool  # eager rejects the call, so there are no results to compare
    listing: str  # the format of an expression that makes a list of what get_inputs() returns
    numbers: bool  # inputs that are Python numbers
    nested: bool  # inputs that are neither tensors nor numbers
    text: bool  # outputs that are neither tensors nor numbers
    empty_size: bool  # the size of a 0-d tensor, which may or may not come back
    structure: bool  # the backend must preserve Python types, and they may be what it gets wrong

    @property
    def has_lone_tensor(self) -> bool:
        """Whether the model returns one tensor, and so does the backend."""
        is_lone = self.outline == "_" and any(row.expected.is_tensor for row in self.rows[:1])
        return is_lone and self.verdict.kind is not Kind.STRUCTURE


def requirements_of(reference: Reference, traits: Traits, verdict: Verdict) -> Requirements:
    subject, expected = reference.subject, reference.expected
    with global_state_kept(), loaded(subject) as module:
        sizes = getattr(module, "EXTRA_SIZES", ())
        given, autocast = module.get_inputs(*sizes[:1]), autocast_of(module)
        seeds = ["torch.manual_seed(0)"] if _is_random(module, sizes[:1]) else []
    if re.search(r"\brandom\b", subject.text):
        seeds += ["np.random.seed(0)", "random.seed(0)"]

    written = {
        place.role
        for place, before in observe(subject, _IDLE).values.items()
        if not before.is_identical(expected.values.get(place, before))
    }
    # Inputs and buffers are compared only if eager or the backend has changed them.
    roles = {"output", "gradient", *written, *(each.place.role for each in verdict.differences)}
    tolerances = {at: t for at, t in reference.tolerances(traits).items() if at.role in roles}
    outputs = [value for place, value in expected.values.items() if place.role == "output"]
    listed = [given] if isinstance(given, Tensor) else given
    text = any(value.is_text for value in outputs)
    empty_size = any(value.dtype == "Size" and not value.array.size for value in outputs)
    rows = (
        row
        for place, tolerance in tolerances.items()
        for row in _rows(Row(expected.name_of(place), place, expected.values[place], tolerance))
        if not (empty_size and place.role == "output" and row.expected.array.shape == (0,))
    )
    return Requirements(
        subject,
        verdict,
        rows=tuple(_with_answers(row, verdict) for row in rows),
        roles=frozenset(place.role for place in tolerances) | {"output"},
        aliases=tuple(each for each in verdict.differences if each.partner),
        outline=expected.outlines[0],
        seeds=tuple(seeds),
        learned=learned_positions(given),
        writes=bool(written),
        strided=not all(x.is_contiguous() for x in tensor_leaves(given)),
        dynamic=bool(sizes),
        autocast=bool(autocast),
        must_raise=subject.is_invalid,
        listing="[{}]" if isinstance(given, Tensor) else "{}" if type(given) is list else "[*{}]",
        numbers=any(isinstance(x, int | float) for x in listed),
        nested=not all(isinstance(x, Tensor | int | float) for x in listed),
        text=text,
        empty_size=empty_size,
        structure=traits.keeps_structure and (text or verdict.kind is Kind.STRUCTURE),
    )


def _is_random(module: ModuleType, sizes: tuple[int, ...]) -> bool:
    """Whether the weights or inputs depend on torch's seed. A layer's may all be overwritten."""

    def made() -> list[Value]:
        state = [vars(part) for part in module.Model().modules()]
        found = tree_leaves([state, leaves(module.get_inputs(*sizes))])
        return [value_of(leaf) for leaf in found if isinstance(leaf, Tensor | int | float)]

    first, second = made(), made()
    return len(first) != len(second) or not all(map(Value.is_identical, first, second))


def _rows(whole: Row) -> Iterator[Row]:
    value, tolerance = whole.expected, whole.tolerance
    if value.dtype == "Size":
        for dim, size in enumerate(value.array):
            slack = np.asarray(tolerance.allowed(value.array)[dim] if tolerance else np.inf)
            number = Value("int", np.asarray(size), is_tensor=False)
            yield Row(f"{whole.name}, size {dim}", whole.place, number, Tolerance(slack=slack))
    elif not value.is_text:
        yield whole


def _with_answers(row: Row, verdict: Verdict) -> Row:
    """Turn the choices in a row's tolerance, which are objects, into what a script can hold.

    The elements that the verdict shows as wrong get a list of their answers. Any other element
    with several answers is not compared, since the lists could be as long as the tensor is.
    """
    tolerance, expected = row.tolerance, row.expected.array
    if tolerance is None or not tolerance.choices:
        return row
    wrong = {
        int(np.ravel_multi_index(element.index, expected.shape)) if element.index else 0: element
        for difference in verdict.differences
        if difference.place == row.place
        for element in difference.elements
    }
    answers: dict[int, list[tuple[Any, float]]] = {}
    is_open = np.zeros(expected.size, bool)
    for choices, elements in tolerance.choices:
        is_open |= elements >= 0
        for position in (position for position in wrong if elements[position] >= 0):
            for value, error in zip(*choices.listed(int(elements[position])), strict=True):
                # A tied index that occurs twice is wrong although it is listed.
                if np.isfinite([value, error]).all() and str(value) != wrong[position].actual:
                    answers.setdefault(position, []).append((value.item(), float(error)))
    is_open[list(wrong)] = False
    slack = np.where(is_open.reshape(expected.shape), np.inf, 0)
    slack = slack if tolerance.slack is None else np.maximum(slack, tolerance.slack)
    return replace(row, tolerance=Tolerance(tolerance.rtol, tolerance.atol, slack), answers=answers)
