"""Finds the failures whose calls a model makes."""

from dataclasses import replace
from functools import lru_cache

from fuzzer.jobs import File, Fuzz, Job, Likeness, Use
from fuzzer.results import Filed, New, Recognised, Report
from fuzzer.triggers.trigger import Trigger
from strategies.eager.trace import Trace, try_trace
from strategies.encoding import from_json
from strategies.program.model import Program


def programs_of(likeness: Likeness) -> list[Program]:
    return [trace.program for trace, _ in _traces(likeness)]


def uses_of(job: Job, report: Report) -> dict[int | None, Use]:
    """Return the places where a job's models meet a known trigger, or one that was just found."""
    if not isinstance(job, Fuzz | File) or not (likeness := job.like):
        return {}
    triggers: list[tuple[int | None, str]] = [(each.failure, each.trigger) for each in job.known]
    match report:
        case Filed(New(finding, sightings)):
            triggers += [(None, finding.trigger), *((None, each.trigger) for each in sightings)]
        case Filed(Recognised(failure, sightings)):
            triggers += ((failure, each.trigger) for each in sightings)
    places = ((failure, _place(likeness, trigger)) for failure, trigger in reversed(triggers))
    return {failure: place for failure, place in places if place is not None}


@lru_cache(maxsize=4096)
def _place(likeness: Likeness, trigger: str) -> Use | None:
    # Options, gradients and dynamic shapes belong to how a model is run, and not to its calls.
    calls = replace(Trigger.from_json(trigger), facts=())
    matching = (place for trace, place in _traces(likeness) if place and calls.matches(trace))
    return next(matching, None) if calls.calls else None


@lru_cache(maxsize=1)
def _traces(likeness: Likeness) -> list[tuple[Trace, Use | None]]:
    programs = ((from_json(each.program), each.use) for each in likeness.fragments)
    return [(trace, place) for program, place in programs if (trace := try_trace(program))]
