"""The reference for a call that eager rejects. A backend passes only if it raises too."""

import warnings

from fuzzer.backends.base import Traits
from fuzzer.observation.observe import BackendError, Observation, observe
from fuzzer.oracle.reference import EagerError, Reference
from fuzzer.oracle.tolerance import Tolerance
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Outcome, Place, Verdict


class Rejection(Reference):
    def __init__(self, subject: Subject) -> None:
        self.subject, self.expected = subject, Observation({}, ("_",))
        try:
            with warnings.catch_warnings(action="ignore"):
                observe(subject, None)
        except BackendError as wrapper:
            message = str(wrapper.__cause__).strip().partition("\n")[0]
            self._error = f"{type(wrapper.__cause__).__name__}: {message}"
        else:
            raise EagerError("The program is meant to be invalid, but it runs in eager.")

    def judge(self, observation: Observation, traits: Traits, *, quick: bool = False) -> Verdict:
        returned = ", ".join(value.type for value in observation.outputs(0)) or "nothing"
        explanation = f"it returned {returned}, where eager raises {self._error}"
        return Verdict(Outcome.FAIL, Kind.UNCHECKED, explanation)

    def judge_failure(self, verdict: Verdict) -> Verdict:
        return Verdict(Outcome.PASS) if verdict.kind is Kind.ERROR else verdict

    def tolerances(self, traits: Traits) -> dict[Place, Tolerance | None]:
        return {}
