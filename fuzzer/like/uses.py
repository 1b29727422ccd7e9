"""Finds the failures whose calls a model makes."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from fuzzer.identity.trigger import Trigger
from fuzzer.jobs import Known, Likeness, Result
from strategies.eager.trace import Trace, try_trace
from strategies.program.encoding import decode
from strategies.program.model import Program


def programs_of(likeness: Likeness) -> list[Program]:
    return [trace.program for trace, _ in _traces(likeness)]


def note_uses(likeness: Likeness, known: Iterable[Known], result: Result) -> None:
    """Add to a job's result the places where the model meets a known trigger, or a new one."""
    triggers: list[tuple[int | None, str]] = [(each.failure, each.trigger) for each in known]
    triggers += [(None, result.finding.trigger)] if result.finding else []
    triggers += ((each.failure, each.trigger) for each in result.sightings)
    for failure, trigger in triggers:
        if (place := _place(likeness, trigger)) is not None:
            result.uses.setdefault(failure, place)


@lru_cache(maxsize=4096)
def _place(likeness: Likeness, trigger: str) -> str | None:
    # Options, gradients and dynamic shapes belong to how a model is run, and not to its calls.
    calls = replace(Trigger.from_json(trigger), facts=())
    matching = (place for trace, place in _traces(likeness) if calls.matches(trace))
    return next(matching, None) if calls.calls else None


@lru_cache(maxsize=1)
def _traces(likeness: Likeness) -> list[tuple[Trace, str]]:
    programs = ((decode(json.loads(each.program)), each.place) for each in likeness.fragments)
    return [(trace, place) for program, place in programs if (trace := try_trace(program))]
