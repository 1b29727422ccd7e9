"""Runs a subject in eager once more, for the oracle's own purposes."""

import warnings
from collections.abc import Mapping

from fuzzer.backends.base import Backend
from fuzzer.observation.observe import BackendError, Inspector, Surroundings, observe
from fuzzer.observation.values import Value
from fuzzer.oracle.replay.mode import Replay
from fuzzer.subject import Subject
from fuzzer.verdict import Place

Values = Mapping[Place, Value]


def rerun(
    subject: Subject,
    within: Surroundings | None = None,
    *,
    backend: Backend | None = None,
    inspect: Inspector | None = None,
) -> Values | None:
    """The values of the run, or None if the model raised."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return observe(subject, backend, within, inspect).values
    except BackendError:
        return None


def replayed(subject: Subject, replay: Replay, inspect: Inspector | None = None) -> Values | None:
    """The values of a replay, or None if the model raised. An error of the oracle is raised."""
    values = rerun(subject, replay.around, inspect=inspect)
    if replay.fault:
        raise replay.fault
    return values
