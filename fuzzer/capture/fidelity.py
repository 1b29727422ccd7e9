"""Checks that a backend gets a model wrong just as it gets the model's captured program wrong."""

import pickle

import numpy as np

from fuzzer.observation.observe import Observation
from fuzzer.observation.values import Value
from fuzzer.oracle.tolerance import tolerance
from fuzzer.run.runner import Run
from fuzzer.triggers.symptom import symptom_of
from fuzzer.verdict import Difference, Place


def mismatch(model: Run, program: Run) -> str | None:
    """Return the first way in which the model fails and the program does not, if there is one."""
    if not model.verdict.differences:
        is_same = symptom_of(model.verdict) == symptom_of(program.verdict)
        return None if is_same else f"the captured program lacks this: {model.verdict.explanation}"
    ours, theirs = _values(model), _values(program)
    for wrong in model.verdict.differences:
        alike = (each for each in program.verdict.differences if _is_alike(wrong, each))
        # The program's later calls have values of their own, so only the first can be compared.
        if not any(
            wrong.place.run or _agree(wrong, ours.get(wrong.place), theirs.get(x.place))
            for x in alike
        ):
            return f"the accepted failures do not explain this: {wrong.summary}"
    return None


def _values(run: Run) -> dict[Place, Value]:
    observed = pickle.loads(run.observed) if isinstance(run.observed, bytes) else run.observed
    return dict(observed.values) if isinstance(observed, Observation) else {}


def _is_alike(ours: Difference, theirs: Difference) -> bool:
    return (ours.kind, ours.place.run > 0) == (theirs.kind, theirs.place.run > 0)


def _agree(wrong: Difference, ours: Value | None, theirs: Value | None) -> bool:
    if ours is None or theirs is None or ours.type != theirs.type:
        return ours is theirs
    finite = [x for x in (float(each.allowed) for each in wrong.elements) if x < np.inf]
    rounding = np.asarray(max(finite, default=0) / 2)
    return not tolerance(ours, rounding, None, None).exceeded(ours.array, theirs.array).any()
