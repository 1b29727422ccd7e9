"""Reruns a stored case to find out whether its failure is fixed."""

import math

from fuzzer.jobs import Result, Retest, ScriptStatus, Target
from fuzzer.verdict import Outcome
from service.daemon.worker import Worker
from service.store.models import Evidence

# The accepted probability that a flaky failure passes every run, and so appears to be fixed.
FALSE_PASS_PROBABILITY = 0.01


def retest(
    worker: Worker, target: Target, evidence: Evidence, title: str, triggers: tuple[str, ...] = ()
) -> Result:
    """Rerun the case, and return the first result that is not a pass, or else the last result.

    A flaky case gets more runs. For example, one that failed half of the time must pass 7 times.
    A failure from release 0.1.0, whose script has never been run, gets new scripts.
    """
    rate = max(evidence.rate, 0.1)
    runs = 1 if rate >= 1 else math.ceil(math.log(FALSE_PASS_PROBABILITY) / math.log(1 - rate))
    is_due = evidence.script_status == ScriptStatus.NOT_RUN
    for _ in range(runs):
        result = worker.run(Retest(target, evidence.case, triggers, title if is_due else None))
        if result.verdict is None or result.verdict.outcome is not Outcome.PASS:
            break
    return result
