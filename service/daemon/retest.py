"""Running a stored case again, often enough that a pass means something."""

import math

from fuzzer.jobs import Result, Retest, Target
from fuzzer.verdict import Outcome
from service.daemon.worker import Worker
from service.store.models import Evidence

DOUBT = 0.01  # the chance that a failure which comes and goes passes every run


def retest(worker: Worker, target: Target, evidence: Evidence) -> Result:
    """The first result that is not a pass, or else the last."""
    rate = max(evidence.rate, 0.1)
    runs = 1 if rate >= 1 else math.ceil(math.log(DOUBT) / math.log(1 - rate))
    for _ in range(runs):
        result = worker.run(Retest(target, evidence.case))
        if result.verdict is None or result.verdict.outcome is not Outcome.PASS:
            break
    return result
