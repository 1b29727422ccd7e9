"""The one function that runs a job, in a local worker or on a cluster."""

import gc
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from fuzzer.backends.base import KilledError, UnavailableError
from fuzzer.jobs import BuildInfo, Fuzz, Job, Probe, Result, Retest, Shrink, Target
from fuzzer.run.runner import Runner, Stopped
from strategies.errors import InputError

if TYPE_CHECKING:
    from fuzzer.search.batches import Pace

_LONGEST_LIFE = 1800  # seconds, after which a probe starts the backend anew, and so sees a rebuild


class _Worker:
    """Keeps the last runner warm, and the one that confirms its findings."""

    def __init__(self) -> None:
        self._runners: dict[Target, Runner] = {}
        self._started = time.monotonic()
        self._paces: dict[Target, Pace] = {}
        self._stop: Callable[[], bool] = lambda: False

    def perform(self, job: Job, stop: Callable[[], bool]) -> Result:
        self._stop = stop
        result, start = Result(), time.monotonic()
        try:
            self._run(job, result)
        except Stopped:
            pass
        except UnavailableError as error:
            result.unavailable, result.was_killed = str(error), isinstance(error, KilledError)
            self.close()
        except Exception:
            result.faults.append(traceback.format_exc())
        result.seconds = time.monotonic() - start
        return result

    def close(self) -> None:
        while self._runners:
            self._runners.popitem()[1].close()

    def _run(self, job: Job, result: Result) -> None:
        if isinstance(job, Retest):
            self._retest(job, result)
            return
        if isinstance(job, Probe) and time.monotonic() - self._started > _LONGEST_LIFE:
            self.close()
        was_warm = job.target in self._runners
        runner = self._switch_to(job.target)
        # These import torch, which the sandbox is doing meanwhile.
        from fuzzer.like.uses import note_uses
        from fuzzer.search.batches import Pace
        from fuzzer.search.job import fuzz
        from fuzzer.shrink.job import run_shrink
        from strategies.generate.sampling import ExhaustedError

        if not gc.get_freeze_count():
            gc.freeze()  # or each full collection would walk all of torch's objects
        result.build = _profile(runner)
        before = runner.seconds
        try:
            if isinstance(job, Probe) and was_warm:
                runner.canary()
            elif isinstance(job, Fuzz):
                fuzz(job, runner, result, self._paces.setdefault(job.target, Pace()))
            elif isinstance(job, Shrink):
                name = runner.traits.confirmed_on
                blamed = self._runner(replace(job.target, backend=name)) if name else None
                run_shrink(job, runner, blamed, result)
            result.left_out = dict(runner.left_out)
        except ExhaustedError as error:
            raise UnavailableError(str(error)) from error
        finally:
            result.backend_seconds = runner.seconds - before
            if not isinstance(job, Probe) and job.like:
                note_uses(job.like, job.known, result)

    def _retest(self, job: Retest, result: Result) -> None:
        from fuzzer.case import read_case
        from fuzzer.retest import run_retest

        case = read_case(job.case)
        runner = self._switch_to(replace(case.target, backend=job.target.backend))
        result.build = _profile(runner)
        program = case.program
        if case.target.backend != job.target.backend:  # Another backend may lack some options.
            offered = {(each.name, value) for each in runner.options for value in each.values}
            program = replace(program, options=tuple(o for o in program.options if o in offered))
        run_retest(job, program, case.kind, runner, result)
        result.left_out = dict(runner.left_out)

    def _switch_to(self, target: Target) -> Runner:
        if target not in self._runners:
            self.close()
            self._started = time.monotonic()
        return self._runner(target)

    def _runner(self, target: Target) -> Runner:
        if target not in self._runners:
            self._runners[target] = Runner(target, lambda: self._stop())
        return self._runners[target]


def _profile(runner: Runner) -> BuildInfo:
    try:
        return runner.build
    except InputError as error:
        raise UnavailableError(str(error)) from error


_worker = _Worker()
perform, close = _worker.perform, _worker.close
