"""Tells a flaky backend from a buggy operator, so that innocent operators are not blamed."""

import time

from fuzzer.run.packing import PackRunner
from fuzzer.shrink.predicate import innocent_program
from fuzzer.triggers.symptom import Symptom, symptom_of
from fuzzer.triggers.trigger import Origin, Trigger
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.eager.facts import Fact, Property
from strategies.eager.trace import Trace, trace
from strategies.program.model import Program

_STEADY_RUNS = 6
# A fault that shows in one run of five is missed by this many about once in a thousand times.
_INNOCENT_RUNS = 32
_INNOCENT_SECONDS = 20.0


def of_any_program(verdict: Verdict) -> Trigger:
    """Return the trigger of a failure that comes and goes whatever the program is."""
    symptom = symptom_of(verdict) or Symptom(Kind.VALUE)
    return Trigger(symptom, (), (Fact(Property.INTERMITTENT),), Origin())


def is_steady(packs: PackRunner, program: Program, seconds: float = 0.1) -> bool:
    """Whether a program goes on failing, for as many runs as start within the time."""
    deadline = time.monotonic() + seconds
    for _ in range(_STEADY_RUNS):
        if time.monotonic() + packs.runner.seconds / max(packs.runner.runs, 1) > deadline:
            break
        if packs.alone(program, again=True).outcome is Outcome.PASS:
            return False
    return True


def fails_on_anything(
    packs: PackRunner, suspect: Program, verdict: Verdict
) -> tuple[Trace, Verdict, float] | None:
    """If a trivial program sometimes fails alike, return it with its verdict and its rate."""
    innocent, deadline = innocent_program(suspect), time.monotonic() + _INNOCENT_SECONDS
    verdicts: list[Verdict] = []
    while len(verdicts) < _INNOCENT_RUNS and time.monotonic() < deadline:
        verdicts.append(packs.alone(innocent, again=True))
    alike = [each for each in verdicts if symptom_of(each) == symptom_of(verdict)]
    if 0 < len(alike) < len(verdicts):
        return trace(innocent), alike[0], len(alike) / len(verdicts)
    return None
