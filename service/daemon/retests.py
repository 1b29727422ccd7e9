"""Reruns stored cases, to find out whether their failures are fixed."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

from sqlalchemy.orm import Session

from fuzzer.findings import ScriptStatus
from fuzzer.jobs import Probe, Retest, Target
from fuzzer.results import Result, Retested
from fuzzer.verdict import Outcome
from service.daemon.worker import HaltError, LocalWorker, LostError, Worker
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
    triggers: tuple[str, ...] = ()  # as in a `Retest`
    title: str | None = None  # likewise
    merged: tuple["Stored", ...] = ()  # into it. It is fixed only once these pass too.


def stored(session: Session, id: int) -> Stored:
    """A failure whose script has never been run is to get new scripts."""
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


def each(target: Target, failures: Iterable[Stored]) -> Iterator[tuple[int | None, Result]]:
    """Yield each failure's id and result, from a worker of this machine.

    If the backend cannot run, the last result says why, and has no id.
    """
    with closing(LocalWorker()) as worker:
        for failure in failures:
            try:
                if not (probed := worker.run(Probe(target))).build:
                    yield None, probed
                    return
                yield failure.id, run(worker, target, failure)
            except LostError as error:
                yield failure.id, Result(unavailable=f"its worker {error}")
            except HaltError as error:
                yield failure.id, Result(unavailable=str(error))
