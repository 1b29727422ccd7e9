"""What one case has that the simplest case lacks, so that its script holds nothing more."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fuzzer.backends.base import Backend, Traits
from fuzzer.oracle.reference import Reference
from fuzzer.oracle.tolerance import Tolerance
from fuzzer.oracle.values import Value, leaves
from fuzzer.run.observation import global_state_kept, learned_positions, observe
from fuzzer.subject import loaded
from fuzzer.verdict import Kind, Verdict

_IDLE = Backend("idle", lambda model, inputs: (), traits=Traits(writes_back=True))


@dataclass(frozen=True)
class Row:
    """One tensor or number that the script compares."""

    name: str
    expected: Value
    tolerance: Tolerance | None


@dataclass(frozen=True)
class Requirements:
    rows: tuple[Row, ...]
    roles: frozenset[str]  # of the places that are compared
    seeds: tuple[str, ...]  # the statements that seed the generators it draws from
    learnable: bool  # some tensor requires a gradient
    learned: tuple[int, ...]  # the positions of the inputs that do
    dynamic: bool
    listing: str  # the format of an expression that makes a list of what get_inputs() returns
    nested: bool  # inputs that are not all tensors
    mappings: bool  # outputs in a mapping or a dataclass
    numbers: bool  # outputs that are not tensors
    text: bool  # outputs that are not numbers either
    empty_size: bool  # the size of a 0-d tensor, which may or may not come back
    structure: bool  # the backend owes Python types, and they may be what it gets wrong


def requirements_of(reference: Reference, traits: Traits, verdict: Verdict) -> Requirements:
    subject, expected = reference.subject, reference.expected
    with global_state_kept(), loaded(subject) as module:
        state = torch.get_rng_state()
        weights = list(module.Model().parameters())
        sizes = getattr(module, "EXTRA_SIZES", ())
        given = module.get_inputs(*sizes[:1])
        seeds = [] if torch.get_rng_state().equal(state) else ["torch.manual_seed(0)"]
    if re.search(r"\brandom\b", subject.text):
        seeds += ["np.random.seed(0)", "random.seed(0)"]

    # Inputs and buffers are compared only if eager or the backend has changed them.
    roles = {"output", "gradient", *(d.place.role for d in verdict.differences)} | {
        place.role
        for place, before in observe(subject, _IDLE).values.items()
        if not before.is_identical(expected.values.get(place, before))
    }
    tolerances = {at: t for at, t in reference.tolerances(traits).items() if at.role in roles}
    outputs = [value for place, value in expected.values.items() if place.role == "output"]
    text = any(value.is_text for value in outputs)
    empty_size = any(value.dtype == "Size" and not value.array.size for value in outputs)
    rows = (
        row
        for place, tolerance in tolerances.items()
        for row in _rows(expected.name_of(place), expected.values[place], tolerance)
        if not (empty_size and place.role == "output" and row.expected.array.shape == (0,))
    )
    return Requirements(
        rows=tuple(rows),
        roles=frozenset(place.role for place in tolerances) | {"output"},
        seeds=tuple(seeds),
        learnable=any(getattr(x, "requires_grad", False) for x in leaves([given, weights])),
        learned=learned_positions(given),
        dynamic=bool(sizes),
        listing="[{}]" if isinstance(given, Tensor) else "{}" if type(given) is list else "[*{}]",
        nested=not (isinstance(given, Tensor) or all(isinstance(x, Tensor) for x in given)),
        mappings="{" in expected.outlines[0],
        numbers=not all(value.is_tensor for value in outputs),
        text=text,
        empty_size=empty_size,
        structure=traits.keeps_structure and (text or verdict.kind is Kind.STRUCTURE),
    )


def _rows(name: str, value: Value, tolerance: Tolerance | None) -> Iterator[Row]:
    if value.dtype == "Size":
        for dim, size in enumerate(value.array):
            slack = np.asarray(tolerance.allowed(value.array)[dim] if tolerance else np.inf)
            number = Value("int", np.asarray(size), is_tensor=False)
            yield Row(f"{name}, size {dim}", number, Tolerance(slack=slack))
    elif not value.is_text:
        yield Row(name, value, tolerance)
