"""What eager makes of a subject, and the judgement of a backend against it."""

import warnings

import numpy as np

from fuzzer.backends.base import Traits
from fuzzer.oracle.alignment import paired
from fuzzer.oracle.differences import wrong_elements, wrong_type
from fuzzer.oracle.replays import ROUNDS, Replays
from fuzzer.oracle.tolerance import Spread, Tolerance, tolerance
from fuzzer.oracle.values import Array, Value
from fuzzer.run.observation import BackendError, Observation, observe
from fuzzer.subject import Subject
from fuzzer.verdict import Difference, Kind, Outcome, Place, Verdict
from strategies.errors import InputError

# A verdict takes the first of these kinds that any of its differences has.
PRECEDENCE = (
    Kind.STRUCTURE,
    Kind.SHAPE,
    Kind.DTYPE,
    Kind.VALUE,
    Kind.MUTATION,
    Kind.ALIAS,
    Kind.NONFINITE,
)


class EagerError(InputError):
    """The subject does not load, or does not run in eager, so there is nothing to compare with."""


class Reference:
    def __init__(
        self, subject: Subject, rtol: float | None = None, atol: float | None = None
    ) -> None:
        self.subject, self._rtol, self._atol = subject, rtol, atol
        try:
            with warnings.catch_warnings(action="ignore"):
                self.expected = observe(subject, None)
        except (Exception, SystemExit) as error:
            raise EagerError(_complaint(subject, error)) from error
        self._replays = Replays(subject, self.expected.values, rtol)

    def judge(self, observation: Observation, traits: Traits, *, quick: bool = False) -> Verdict:
        """The verdict on a backend's run, with every place at which it differs.

        A `quick` one skips the last round of replays: a pass is final, a failure only likely.
        """
        suspects, misshapen = paired(self.expected, observation, traits)
        spread: Spread = {}
        for rounds in range(ROUNDS if quick else ROUNDS + 1):
            spread = self._replays.spread(rounds, writes_back=traits.writes_back)
            suspects = {at: got for at, got in suspects.items() if self._differs(at, got, spread)}
            if not suspects:
                break
        differences = misshapen + [self._difference(*item, spread) for item in suspects.items()]
        if differences:
            first = min(differences, key=lambda difference: PRECEDENCE.index(difference.kind))
            return Verdict(Outcome.FAIL, first.kind, first.summary, tuple(differences))
        if self._promises_nothing(spread):
            return Verdict(Outcome.UNDEFINED, explanation="PyTorch promises none of the results")
        return Verdict(Outcome.PASS)

    def excuses(self) -> str | None:
        """Why a backend may raise or crash on this subject without being wrong, if it may."""
        return self._replays.hazard()

    def tolerances(self, traits: Traits) -> dict[Place, Tolerance | None]:
        """The widest tolerance at each place owed; `None` where not even the shape is promised."""
        spread = self._replays.spread(ROUNDS, writes_back=traits.writes_back)
        owed, _ = paired(self.expected, self.expected, traits)
        return {at: self._tolerance(at, spread) for at in self.expected.values if at in owed}

    def _tolerance(self, place: Place, spread: Spread) -> Tolerance | None:
        if place in spread and spread[place] is None:
            return None
        return tolerance(self.expected.values[place], spread.get(place), self._rtol, self._atol)

    def _differs(self, place: Place, actual: Value | None, spread: Spread) -> bool:
        expected = self.expected.values[place]
        if actual and actual.is_identical(expected):
            return False
        allowed = self._tolerance(place, spread)
        if allowed is None or actual is None or wrong_type(place, expected, actual):
            return allowed is not None
        return bool(allowed.wrong(expected.array, actual.array).any())

    def _difference(self, place: Place, actual: Value | None, spread: Spread) -> Difference:
        expected, allowed = self.expected.values[place], self._tolerance(place, spread)
        if difference := wrong_type(place, expected, actual):
            return difference
        assert actual and allowed
        return wrong_elements(place, expected, actual, allowed, self._nonfinite(place, actual))

    def _nonfinite(self, place: Place, actual: Value) -> Array:
        """The elements at which a difference may come from how NaN or Inf is handled."""
        expected, following_nan = self.expected.values[place], self._replays.following_nan
        if following_nan is None or expected.is_text:
            return np.zeros(expected.array.shape, bool)
        found = ~(np.isfinite(expected.array) & np.isfinite(actual.array))
        strayed = following_nan.get(place)
        return np.asarray(found if strayed is None else found | (strayed > 0))

    def _promises_nothing(self, spread: Spread) -> bool:
        strays = [
            spread.get(place, np.zeros(()))
            for place, value in self.expected.values.items()
            if place.role == "output" and value.array.size
        ]
        return bool(strays) and all(s is None or np.isinf(s).all() for s in strays)


def _complaint(subject: Subject, error: BaseException) -> str:
    name = subject.path or "The program"
    if isinstance(error, InputError):
        return f"{name} cannot be run: {error}."
    stage = "fails in eager" if isinstance(error, BackendError) else "does not load"
    cause = error.__cause__ if isinstance(error, BackendError) else error
    message = str(cause).strip().partition("\n")[0]
    return f"{name} {stage}: {type(cause).__name__}: {message}"
