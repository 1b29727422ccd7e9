"""Takes in failures that were found elsewhere. No backend runs, and none is loaded."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fuzzer.case import Case
from fuzzer.filing.finding import undescribed
from fuzzer.findings import Finding
from fuzzer.jobs import BuildInfo, Known
from fuzzer.triggers.known import decode_known
from fuzzer.triggers.symptom import symptom_of
from fuzzer.triggers.trigger import Trigger
from fuzzer.verdict import Outcome, Verdict
from strategies.eager.trace import trace
from strategies.errors import InputError


def finding_of(case: Case, backend: str, known: Sequence[Known]) -> Finding | int:
    """Return the known failure that a case shows, or else a finding for a retest to complete."""
    run = trace(case.program)
    verdict = Verdict(Outcome.FAIL, case.kind, "It has not been run here. `dissent retest` does.")
    for failure, trigger in decode_known(known):
        # A case does not say where its error is raised.
        anywhere = trigger.symptom._replace(site="")
        is_whole = len(trigger.calls) == len(case.program.calls)
        if is_whole and replace(trigger, symptom=anywhere).explains(run, symptom_of(verdict)):
            return failure
    build = BuildInfo(backend, "an unknown build", case.environment)
    return undescribed(build, case.target, run, verdict, case.rate)


def require_readable(triggers: Iterable[str]) -> None:
    """A trigger that cannot be read would stop every later campaign."""
    for text in triggers:
        try:
            Trigger.from_json(text)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise InputError("one of its triggers is damaged, or from a newer release") from None
