"""Asks the build that a campaign compares with whether it gets a suspect right."""

from threading import Lock

from fuzzer.jobs import Retest, Suspect, Target
from fuzzer.results import Retested
from fuzzer.verdict import Outcome
from service.daemon.worker import HaltError, LocalWorker, LostError


class OldBuild:
    """Runs suspects on the old build. It has its own worker, since it may need another Python."""

    def __init__(self, target: Target) -> None:
        self.worker = LocalWorker()
        self._target, self._lock = target, Lock()

    def is_also_wrong(self, suspect: Suspect) -> bool:
        """Return whether the old build fails or refuses too, or False if that is not known."""
        try:
            with self._lock:
                result = self.worker.run(Retest(self._target, suspect.case, runs=1))
        except LostError:
            return False
        if result.unavailable and not result.was_killed:
            raise HaltError(f"{self._target.backend} cannot run: {result.unavailable}")
        report = result.report
        outcome = report.verdict.outcome if isinstance(report, Retested) else None
        return outcome in (Outcome.FAIL, Outcome.UNSUPPORTED)
