"""What eager makes of a subject, and the judgement of a backend against it."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fuzzer.backends.base import Traits
from fuzzer.observation.observe import BackendError, Observation, observe
from fuzzer.observation.values import Array, Value
from fuzzer.oracle.aliasing import Aliasing
from fuzzer.oracle.alignment import paired
from fuzzer.oracle.allowance import ROUNDS, Allowance, Replays
from fuzzer.oracle.differences import wrong_aliasing, wrong_elements, wrong_type
from fuzzer.oracle.summary import VARIES, Summaries
from fuzzer.oracle.tolerance import Tolerance, distance, plain_errors
from fuzzer.subject import Subject
from fuzzer.verdict import Difference, Kind, Outcome, OutputSummary, Place, Verdict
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
_NOTHING = "the model returns no tensor and no number, so there is nothing to compare"
_VARIES_SLIGHTLY = "eager itself varies from run to run, within the tolerance"

_HUGE, _SAMPLE = 1 << 22, 1000  # elements
_GROSS = 100  # times the allowed error

_Found = Mapping[Place, Value | None]  # the backend's values


class EagerError(InputError):
    """The subject does not load, or does not run in eager, so there is nothing to compare with."""


class Reference:
    """Eager's results for a subject.

    A `thorough` reference looks for undefined outputs and for variation in eager even if a backend
    agrees bit for bit, and never passes a run with an output that went unjudged. That costs one
    more run or a few, so by default only a user's own file gets it.
    """

    def __init__(
        self,
        subject: Subject,
        rtol: float | None = None,
        atol: float | None = None,
        *,
        thorough: bool | None = None,
    ) -> None:
        self.subject, self._rtol, self._atol = subject, rtol, atol
        self._thorough = subject.path is not None if thorough is None else thorough
        try:
            with warnings.catch_warnings(action="ignore"):
                self.expected = observe(subject, None)
        except (Exception, SystemExit) as error:
            raise EagerError(_complaint(subject, error)) from error
        self._replays = Replays(subject, self.expected.values, rtol, atol)
        self._aliasing = Aliasing(subject, self.expected.memory)
        if self._thorough:
            try:
                self._replays.masks.check_eager()
            except InputError as error:
                raise EagerError(_complaint(subject, error)) from error

    def judge(self, observation: Observation, traits: Traits, *, quick: bool = False) -> Verdict:
        """The verdict on a backend's run, with every place at which it differs.

        A `quick` one skips the last round of replays: a pass is final, a failure only likely.
        """
        found, differences = paired(self.expected, observation, traits)
        agreeing, suspects = {}, {}
        for place, actual in found.items():
            if actual and (errors := plain_errors(self.expected.values[place], actual, self._rtol)):
                agreeing[place] = errors
            else:
                suspects[place] = actual
        compares_aliasing = traits.keeps_aliasing and not differences
        wrong, allowance = self._examined(suspects, traits, ROUNDS - 1 if quick else ROUNDS)
        differences += wrong.values()
        if compares_aliasing:
            differences += self._wrong_aliasing(observation, wrong)
        outputs = Summaries(self.expected, allowance, self._thorough).of(found, agreeing)
        verdict = self._verdict(tuple(differences), tuple(outputs))
        verdict = replace(verdict, remark=observation.remark)
        is_empty = self._thorough and all(self.expected.values[at].is_text for at in found)
        if is_empty and verdict.outcome is Outcome.PASS:
            return replace(verdict, outcome=Outcome.UNDEFINED, explanation=_NOTHING)
        return verdict

    def judge_failure(self, verdict: Verdict) -> Verdict:
        """The verdict on a run that gave no results, once any excuse is taken into account."""
        excuse = verdict.kind in (Kind.ERROR, Kind.CRASH) and self.excuses()
        return Verdict(Outcome.UNDEFINED, None, excuse, log=verdict.log) if excuse else verdict

    def excuses(self) -> str | None:
        """Why a backend may raise or crash on this subject without being wrong, if it may."""
        return self._replays.hazard()

    def tolerances(self, traits: Traits) -> dict[Place, Tolerance | None]:
        """The widest tolerance at each place that is compared. None if the shape is undefined."""
        allowance = self._replays.allowance(ROUNDS, writes_back=traits.writes_back)
        found, _ = paired(self.expected, self.expected, traits)
        return {at: allowance.tolerance(at) for at in self.expected.values if at in found}

    def _examined(
        self, suspects: _Found, traits: Traits, last_round: int
    ) -> tuple[dict[Place, Difference], Allowance]:
        """The differences that rounds of replays do not explain, and the last allowance."""
        for rounds in range(last_round + 1):
            if rounds and self._thorough:
                self._replays.masks.recheck_eager()
            allowance = self._replays.allowance(rounds, writes_back=traits.writes_back)
            gross = {at for at, x in suspects.items() if self._is_gross(at, x, allowance)}
            suspects = {
                at: x
                for at, x in suspects.items()
                if at in gross or self._differs(at, x, allowance)
            }
            is_settled = all(at in gross or self._is_final(at, x) for at, x in suspects.items())
            if rounds == last_round or is_settled:
                break
            if excerpt := self._excerpt(suspects):
                part, places = excerpt
                moved = {inner: suspects[at] for inner, at in places.items() if at in suspects}
                wrong, _ = part._examined(moved, traits, last_round)
                return {places[k]: replace(d, place=places[k]) for k, d in wrong.items()}, allowance
        return {at: self._difference(at, x, allowance) for at, x in suspects.items()}, allowance

    def _is_final(self, place: Place, actual: Value | None) -> bool:
        """Whether a value is wrong in its dtype alone, which no replay could excuse."""
        expected = self.expected.values[place]
        if not (actual and actual.is_tensor and expected.is_tensor):
            return False
        return actual.array.shape == expected.array.shape and actual.dtype != expected.dtype

    def _is_gross(self, place: Place, actual: Value | None, allowance: Allowance) -> bool:
        """Whether a huge value is so far off that more replays, which are slow, would not help.

        If a result can jump, both sides of each edge must have been tried first.
        """
        expected = self.expected.values[place]
        if expected.array.size < _HUGE or not actual or actual.type != expected.type:
            return False
        if not allowance.rounds or allowance.rounds <= self._replays.masks.survey.has_steps:
            return False
        if not (allowed := allowance.tolerance(place)) or allowed.choices:
            return False
        sample = np.random.default_rng(0).integers(expected.array.size, size=_SAMPLE)
        wanted, given = expected.array.flat[sample], actual.array.flat[sample]
        slack = None if allowed.slack is None else allowed.slack.flat[sample]
        bound = _GROSS * replace(allowed, slack=slack).allowed(wanted)
        return bool(np.mean(distance(wanted, given) > bound) > 0.5)

    def _excerpt(self, needed: _Found) -> "tuple[Reference, dict[Place, Place]] | None":
        """A reference for a part of the subject, and the place of each of its results in this."""
        values = self.expected.values
        if not (self.subject.excerpt and (found := self.subject.excerpt(needed, values))):
            return None
        part, places = Reference(found[0], self._rtol, self._atol), found[1]
        if len(places) != len(part.expected.values):
            return None
        pairs = zip(places, part.expected.values.values(), strict=True)
        if not all(value.is_identical(values[at]) for at, value in pairs if at in needed):
            return None  # as happens if the part draws random numbers
        return part, dict(zip(part.expected.values, places, strict=True))

    def _verdict(
        self, differences: tuple[Difference, ...], outputs: tuple[OutputSummary, ...]
    ) -> Verdict:
        if differences:
            first = min(differences, key=lambda each: (PRECEDENCE.index(each.kind), each.minor))
            return Verdict(Outcome.FAIL, first.kind, first.summary, differences, outputs=outputs)
        unjudged = [output for output in outputs if output.unjudged]
        if unjudged and (self._thorough or not any(output.compared for output in outputs)):
            more = f" (and {len(unjudged) - 1} more)" if unjudged[1:] else ""
            explanation = f"{unjudged[0].name}{more} cannot be judged: {unjudged[0].unjudged}"
            return Verdict(Outcome.UNDEFINED, explanation=explanation, outputs=outputs)
        masks = self._replays.masks
        if masks.varying:  # in a buffer or a gradient, since no output is unjudged
            name = self.expected.name_of(next(iter(masks.varying)))
            explanation = f"{name} cannot be judged: {VARIES}"
            return Verdict(Outcome.UNDEFINED, explanation=explanation, outputs=outputs)
        explanation = _VARIES_SLIGHTLY if masks.eager_varies else ""
        return Verdict(Outcome.PASS, explanation=explanation, outputs=outputs)

    def _differs(self, place: Place, actual: Value | None, allowance: Allowance) -> bool:
        expected, allowed = self.expected.values[place], allowance.tolerance(place)
        if allowed is None or actual is None or wrong_type(place, "", expected, actual):
            return allowed is not None
        return bool(allowed.wrong(expected.array, actual.array).any())

    def _difference(self, place: Place, actual: Value | None, allowance: Allowance) -> Difference:
        name, expected = self.expected.name_of(place), self.expected.values[place]
        if difference := wrong_type(place, name, expected, actual):
            return difference
        strict = allowance.tolerance(place)
        assert actual and strict
        nonfinite = self._nonfinite(place, actual)
        excused = np.zeros_like(nonfinite)
        is_gross = self._is_gross(place, actual, allowance)
        if not is_gross and (strict.wrong(expected.array, actual.array) & ~nonfinite).any():
            lenient = self._replays.lenient(allowance).tolerance(place)
            excused = ~lenient.wrong(expected.array, actual.array) if lenient else ~excused
        return wrong_elements(
            place, name, expected, actual, strict, nonfinite=nonfinite, excused=excused
        )

    def _nonfinite(self, place: Place, actual: Value) -> Array:
        """The elements at which a difference may come from how NaN or Inf is handled."""
        expected, following_nan = self.expected.values[place], self._replays.following_nan
        if following_nan is None or expected.is_text:
            return np.zeros(expected.array.shape, bool)
        found = ~(np.isfinite(expected.array) & np.isfinite(actual.array))
        strayed = following_nan.get(place)
        return np.asarray(found if strayed is None else found | (strayed > 0))

    def _wrong_aliasing(
        self, observation: Observation, wrong: Mapping[Place, object]
    ) -> list[Difference]:
        """One difference for each output that is right in all but the memory that it shares."""
        expected, found = self.expected, {}
        violations = self._aliasing.violations(observation.memory)
        if violations and len(observation.outputs(0)) != len(expected.outputs(0)):
            return []  # numbers have been joined or split, so the positions do not correspond
        for (place, other), shares in violations.items():
            if place not in wrong and place not in found:
                name, value = expected.name_of(place), expected.values[place]
                partner = f"input {other.key}" if other.role == "input" else expected.name_of(other)
                difference = wrong_aliasing(place, name, value, partner, shares)
                found[place] = replace(difference, partner=other)
        return list(found.values())


def _complaint(subject: Subject, error: BaseException) -> str:
    name = subject.path or "The program"
    if isinstance(error, InputError):
        return f"{name} cannot be run: {error}."
    stage = "fails in eager" if isinstance(error, BackendError) else "does not load"
    cause = error.__cause__ if isinstance(error, BackendError) else error
    message = str(cause).strip().partition("\n")[0]
    return f"{name} {stage}: {type(cause).__name__}: {message}"
