"""Reruns stored cases, to find out whether their failures are fixed."""

import math
from dataclasses import dataclass

from sqlalchemy.orm import Session

from fuzzer.findings import ScriptStatus
from fuzzer.jobs import Retest, Target
from fuzzer.results import Result, Retested
from fuzzer.verdict import Outcome
from service.daemon.worker import Worker
from service.store import ledger
from service.store.models import Failure

# The accepted probability that a flaky failure passes every run, and so appears to be fixed.
FALSE_PASS_PROBABILITY = 0.01


@dataclass(frozen=True)
class Stored:
    """What a retest needs of a failure."""

    id: int
    case: str
    rate: float
    triggers: tuple[str, ...] = ()  # This and the title are passed on in the `Retest` job.
    title: str | None = None
    merged: tuple["Stored", ...] = ()  # Its duplicates. It is fixed only once these pass too.


def stored(session: Session, id: int) -> Stored:
    """Read a failure. If its script has never been run, the title asks for new scripts."""
    failure = session.get_one(Failure, id)
    evidence = failure.evidence
    title = failure.title if evidence.script_status == ScriptStatus.NOT_RUN else None
    merged = (
        Stored(x.id, x.evidence.case, x.evidence.rate) for x in ledger.merged(session, failure)
    )
    triggers = ledger.triggers_of(session, id)
    return Stored(id, evidence.case, evidence.rate, triggers, title, tuple(merged))


def run(worker: Worker, target: Target, failure: Stored) -> Result:
    """Rerun the case, and return the first result that is not a pass, or else the last result.

    A flaky case gets more runs. For example, one that failed half of the time must pass 7 times.
    """
    for each in (failure, *failure.merged):
        for _ in range(_runs_to_pass(max(each.rate, 0.1))):
            result = worker.run(Retest(target, each.case, each.triggers, each.title))
            report = result.report
            if not isinstance(report, Retested) or report.verdict.outcome is not Outcome.PASS:
                return result
    return result


def _runs_to_pass(rate: float) -> int:
    return 1 if rate >= 1 else math.ceil(math.log(FALSE_PASS_PROBABILITY) / math.log(1 - rate))
