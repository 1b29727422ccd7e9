"""What eager makes of a subject, and the judgement of a backend against it."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fuzzer.backend import Backend, Traits
from fuzzer.observation import EAGER, BackendError, Observation, Surroundings, observe
from fuzzer.oracle.alignment import aligned
from fuzzer.oracle.differences import wrong_elements, wrong_structure, wrong_type
from fuzzer.oracle.nonfinite import STAND_INS, WithoutNaN
from fuzzer.oracle.replay import Replay
from fuzzer.oracle.tolerance import Spread, Tolerance, tolerance, widen
from fuzzer.oracle.values import Array, Value
from fuzzer.subject import Subject
from fuzzer.verdict import Difference, Kind, Outcome, Place, Verdict
from strategies.errors import InputError

# One replay explains most rounding. Only what is still unexplained pays for the rest.
_ROUNDS = (range(0), range(1), range(1, 4), range(4, 16))
_KINK_REPLAYS = 8
# A verdict takes the first of these kinds that any of its differences has.
_PRECEDENCE = (Kind.STRUCTURE, Kind.SHAPE, Kind.DTYPE, Kind.VALUE, Kind.MUTATION, Kind.NONFINITE)


class EagerError(InputError):
    """The subject does not load, or does not run in eager, so there is nothing to compare with."""


class Reference:
    def __init__(
        self, subject: Subject, rtol: float | None = None, atol: float | None = None
    ) -> None:
        self.subject, self.rtol, self.atol = subject, rtol, atol
        try:
            self.expected = self._observe()
        except (Exception, SystemExit) as error:
            raise EagerError(_complaint(subject, error)) from error
        self._spreads: list[Spread] = [{}]
        self._hazard: str | None = None

    def judge(self, observation: Observation, traits: Traits) -> Verdict:
        """The verdict on a backend's run, with every place at which it differs."""
        actual, misshapen = self._paired(observation, traits)
        suspects = [place for place in self.owed(traits) if place in actual]
        spread: Spread = {}
        for depth in range(len(_ROUNDS)):
            spread = self._spread(depth, traits)
            suspects = [at for at in suspects if self._differs(at, actual[at], spread)]
            if not suspects:
                break
        differences = misshapen + [self._difference(at, actual[at], spread) for at in suspects]
        if differences:
            first = min(differences, key=lambda difference: _PRECEDENCE.index(difference.kind))
            return Verdict(Outcome.FAIL, first.kind, first.summary, tuple(differences))
        if self._promises_nothing(spread):
            return Verdict(Outcome.UNDEFINED, explanation="PyTorch promises none of the results")
        return Verdict(Outcome.PASS)

    def excuses(self) -> str | None:
        """Why a backend may raise or crash on this subject without being wrong, if it may."""
        self._spread(len(_ROUNDS) - 2, EAGER.traits)
        return self._hazard

    def owed(self, traits: Traits) -> list[Place]:
        roles = {"output": True, "gradient": traits.trains}
        return [at for at in self.expected.values if roles.get(at.role, traits.writes_back)]

    def tolerances(self, traits: Traits) -> dict[Place, Tolerance | None]:
        """The widest tolerance at each place; `None` where not even the shape is promised."""
        spread = self._spread(len(_ROUNDS) - 1, traits)
        return {place: self._tolerance(place, spread) for place in self.owed(traits)}

    def _observe(
        self, within: Surroundings | None = None, backend: Backend | None = None
    ) -> Observation:
        with warnings.catch_warnings(action="ignore"):
            return observe(self.subject, backend, within)

    def _paired(
        self, observation: Observation, traits: Traits
    ) -> tuple[dict[Place, Value | None], list[Difference]]:
        """The actual value for each expected one, and the runs whose outputs cannot be paired."""
        actual: dict[Place, Value | None] = {
            at: observation.values.get(at) for at in self.expected.values if at.role != "output"
        }
        misshapen = []
        for run, outline in enumerate(self.expected.outlines):
            wanted, found = self.expected.outputs(run), observation.outputs(run)
            if traits.keeps_structure:
                shapes = outline, "".join(observation.outlines[run : run + 1]) or "nothing"
                outputs = found if shapes[0] == shapes[1] else None
            else:
                shapes = _listing(wanted), _listing(found)
                outputs = aligned(wanted, found)
            if outputs is None:
                misshapen.append(wrong_structure(run, *shapes))
            actual |= {Place("output", key, run): v for key, v in enumerate(outputs or [])}
        return actual, misshapen

    def _tolerance(self, place: Place, spread: Spread) -> Tolerance | None:
        if place in spread and spread[place] is None:
            return None
        return tolerance(self.expected.values[place], spread.get(place), self.rtol, self.atol)

    def _differs(self, place: Place, actual: Value | None, spread: Spread) -> bool:
        expected = self.expected.values[place]
        mistyped = actual is None or wrong_type(place, expected, actual) is not None
        if actual and not mistyped and expected.array.tobytes() == actual.array.tobytes():
            return False
        allowed = self._tolerance(place, spread)
        if allowed is None or actual is None or mistyped:
            return allowed is not None
        return bool(allowed.wrong(expected.array, actual.array).any())

    def _difference(self, place: Place, actual: Value | None, spread: Spread) -> Difference:
        expected, allowed = self.expected.values[place], self._tolerance(place, spread)
        if difference := wrong_type(place, expected, actual):
            return difference
        assert actual and allowed
        return wrong_elements(place, expected, actual, allowed, self._nonfinite(place, actual))

    def _promises_nothing(self, spread: Spread) -> bool:
        outputs = [
            at for at, v in self.expected.values.items() if at.role == "output" and v.array.size
        ]
        strays = [spread.get(place, np.zeros(())) for place in outputs]
        return bool(strays) and all(s is None or np.isinf(s).all() for s in strays)

    def _spread(self, depth: int, traits: Traits) -> Spread:
        while len(self._spreads) <= depth:
            self._spreads.append(self._replayed(self._spreads[-1], _ROUNDS[len(self._spreads)]))
        spread = self._spreads[depth]
        if depth == len(_ROUNDS) - 1 and not traits.writes_back:
            return {**spread, **self._shared_writes}
        return spread

    def _replayed(self, spread: Spread, numbers: range) -> Spread:
        expected = self.expected.values
        gradients = {at: value for at, value in expected.items() if at.role == "gradient"}
        for number in numbers:
            spread = widen(spread, expected, self._replay(Replay(number, self.rtol)))
            if gradients and number < _KINK_REPLAYS:
                moved = self._replay(Replay(number, self.rtol, off_kinks=True))
                spread = widen(spread, gradients, moved)
        # Where a gradient is not finite there is no derivative, and each formula has its own idea.
        return widen(spread, gradients, {at: _finite(value) for at, value in gradients.items()})

    def _replay(self, replay: Replay) -> Mapping[Place, Value]:
        try:
            values = self._observe(replay.around).values
        except BackendError:
            self._hazard = "whether it runs at all depends on rounding or on an undefined value"
            return {}
        self._hazard = self._hazard or replay.hazard
        return values

    @cached_property
    def _shared_writes(self) -> Spread:
        """Masks what a write reaches only through an aliased input, or in a later run."""
        try:
            apart = self._observe(backend=Backend("apart", _run_apart)).values
        except BackendError:
            return {}
        outputs = {at: v for at, v in self.expected.values.items() if at.role == "output"}
        return _masks(widen({}, outputs, apart), outputs, self._spreads[-1])

    def _nonfinite(self, place: Place, actual: Value) -> Array:
        """The elements at which a difference may come from how NaN or Inf is handled."""
        expected = self.expected.values[place].array
        if expected.dtype.kind == "U":
            return np.zeros(expected.shape, bool)
        met_nonfinite, following_nan = self._following_nan
        strayed = following_nan.get(place)
        found = ~np.isfinite(expected) | (~np.isfinite(actual.array) & met_nonfinite)
        return np.asarray(found if strayed is None else found | (strayed > 0))

    @cached_property
    def _following_nan(self) -> tuple[bool, Spread]:
        spread: Spread = {}
        for stand_in in STAND_INS:
            mode = WithoutNaN(stand_in)
            try:
                spread = widen(spread, self.expected.values, self._observe(mode.around).values)
            except BackendError:
                continue
            if not mode.met_nonfinite:
                return False, {}
        return True, spread


def _masks(changed: Spread, expected: Mapping[Place, Value], spread: Spread) -> Spread:
    """The spread at the changed places, made infinite where the change is more than it explains."""
    masks: dict[Place, Array | None] = {}
    for place, change in changed.items():
        known = spread.get(place, np.zeros(()))
        unknown = change is None or known is None
        masks[place] = None if unknown else np.where(change > known, np.inf, known)
    return masks


def _run_apart(model: nn.Module, inputs: list[Any]) -> Any:
    return deepcopy(model)(*tree_map_only(Tensor, Tensor.clone, inputs))


def _finite(value: Value) -> Value:
    return replace(value, array=np.asarray(np.nan_to_num(value.array)))


def _listing(values: list[Value]) -> str:
    types = [value.type for value in values[:8]] + ["…"] * (len(values) > 8)
    return f"{len(values)} ({', '.join(types)})"


def _complaint(subject: Subject, error: BaseException) -> str:
    name = subject.path or "The program"
    if isinstance(error, InputError):
        return f"{name} cannot be run: {error}."
    stage = "fails in eager" if isinstance(error, BackendError) else "does not load"
    cause = error.__cause__ if isinstance(error, BackendError) else error
    message = str(cause).strip().partition("\n")[0]
    return f"{name} {stage}: {type(cause).__name__}: {message}"
