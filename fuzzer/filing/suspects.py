"""Prepares a failing program for the queue of suspects that wait to be shrunk."""

from collections.abc import Sequence
from dataclasses import replace

from fuzzer.case import Case
from fuzzer.jobs import Suspect, Target
from fuzzer.priority import Priority
from fuzzer.triggers import architectures
from fuzzer.triggers.assessment import assess
from fuzzer.triggers.known import KnownTrigger, echoed, narrowest
from fuzzer.triggers.symptom import symptom_of
from fuzzer.verdict import Kind, Verdict
from strategies.eager.facts import Property, value_of
from strategies.eager.trace import Trace


def suspect(
    trace: Trace, verdict: Verdict, target: Target, known: Sequence[KnownTrigger]
) -> Suspect:
    program, kind = trace.program, verdict.kind or Kind.VALUE
    ops = tuple(dict.fromkeys(call.op for call in program.calls))
    about = " ".join(sorted(ops)[:3])
    if len(ops) > 1 and (kind in (Kind.ALIAS, Kind.ERROR) or verdict.minor):
        about = ""  # Those with one symptom come from a few causes, whatever the calls are.
    alike = (x for x in echoed(known, trace) if x.trigger.symptom.covers(symptom_of(verdict)))
    if likely := next(alike, None):
        about = f"like {likely.failure}"
    if len(ops) == 1:
        # Once a failure of this operator is stored, whatever it does not explain is news again.
        about += f" {sum(call.op == ops[0] for each in known for call in each.trigger.calls)}"
    return Suspect(
        Case(program, target, kind).to_json(),
        kind,
        ops,
        len(program.calls),
        hint=" ".join([*(symptom_of(verdict) or ()), about]),
        worth=_worth(trace, verdict),
    )


def _worth(trace: Trace, verdict: Verdict) -> float:
    """It is not yet known what the failure needs, so everything that the program has counts."""
    trigger, calls = narrowest(trace, verdict), trace.program.calls
    dtypes = (value_of(trace.facts[call.id], Property.DTYPE) for call in calls)
    patterns = (
        replace(x, dtypes=(y,) if y else ()) for x, y in zip(trigger.calls, dtypes, strict=True)
    )
    worth = assess(replace(trigger, calls=tuple(patterns)), verdict).priority.worth
    if len(calls) > 1 and not verdict.minor:
        # Most long programs have something exotic by chance, which shrinking will remove.
        return max(worth, Priority.MEDIUM.worth)
    if worth > Priority.LOW.worth:
        return worth
    # Most suspects have a low priority, so those are told apart further.
    may_rise = Priority.at_most(verdict) is Priority.HIGH
    is_common = bool(architectures.using(call.op for call in calls))
    return worth * (2 if may_rise else 1) * (1 if is_common else 0.5)
