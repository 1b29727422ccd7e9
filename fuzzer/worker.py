"""The one function that runs a job, in a local worker or on a cluster."""

import gc
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from fuzzer.backends.base import KilledError, UnavailableError
from fuzzer.focus.aim import aim_at
from fuzzer.jobs import BuildInfo, File, Fuzz, Job, Probe, Retest, Target
from fuzzer.reach import Aim
from fuzzer.results import Mapped, Report, Result
from fuzzer.run.runner import Runner
from fuzzer.sandbox.errors import Stopped
from fuzzer.sandbox.probes import files, source_map
from strategies.errors import InputError

if TYPE_CHECKING:
    from fuzzer.search.job import Pace

_LONGEST_LIFE = 1800  # seconds, after which a probe starts the backend anew, and so sees a rebuild


class _Worker:
    """Keeps the last backend warm. It imports torch while that backend's sandbox does so too."""

    def __init__(self) -> None:
        self._runner: Runner | None = None
        self._started = time.monotonic()
        self._paces: dict[Target, Pace] = {}
        self._stop: Callable[[], bool] = lambda: False

    def perform(self, job: Job, stop: Callable[[], bool]) -> Result:
        """Run a job. One that ends early still gives what it has done."""
        self._stop = stop
        result, start = Result(), time.monotonic()
        try:
            for result in self._results(job):  # noqa: B007  (the last one is kept)
                pass
        except Stopped:
            pass
        except UnavailableError as error:
            result = replace(result, unavailable=str(error), was_killed=type(error) is KilledError)
            self.close()
        except Exception:
            result = replace(result, fault=traceback.format_exc())
        return replace(result, seconds=time.monotonic() - start)

    def close(self) -> None:
        if self._runner:
            self._runner.close()
        self._runner = None

    def _results(self, job: Job) -> Iterator[Result]:
        """Yield the job's result as it stands, each time that there is more to it."""
        if isinstance(job, Probe) and time.monotonic() - self._started > _LONGEST_LIFE:
            self.close()
        before = self._runner
        runner = self._switch_to(_target_of(job))
        from fuzzer.like.uses import uses_of

        if not gc.get_freeze_count():
            gc.freeze()  # or each full collection would walk all of torch's objects
        build, seconds = _build_of(runner), runner.seconds
        yield Result(build=build)
        if isinstance(job, Probe) and runner is before:
            runner.canary()
        if isinstance(job, Probe) and job.maps:
            yield _mapped(job, runner)
        for report in self._reports(job, runner):
            yield Result(
                report,
                build,
                uses=uses_of(job, report),
                left_out=dict(runner.left_out),
                backend_seconds=runner.seconds - seconds,
            )

    def _reports(self, job: Job, runner: Runner) -> Iterator[Report]:
        from fuzzer.case import read_case
        from fuzzer.filing.job import file_suspect
        from fuzzer.filing.retest import retest
        from fuzzer.search.job import Pace, search
        from strategies.generate.sampling import ExhaustedError

        match job:
            case Fuzz():
                try:
                    yield from search(job, runner, self._paces.setdefault(job.target, Pace()))
                except ExhaustedError as error:
                    raise UnavailableError(str(error)) from error
            case File():
                yield file_suspect(job, runner)
            case Retest():
                yield retest(job, read_case(job.case), runner)

    def _switch_to(self, target: Target) -> Runner:
        if not (self._runner and self._runner.target == target):
            self.close()
            self._runner, self._started = Runner(target, lambda: self._stop()), time.monotonic()
        return self._runner


def _target_of(job: Job) -> Target:
    """A case is retested with its own limits and tolerance."""
    if not isinstance(job, Retest):
        return job.target
    from fuzzer.case import read_case

    return replace(read_case(job.case).target, backend=job.target.backend)


def _mapped(job: Probe, runner: Runner) -> Result:
    try:
        aim = runner.ask(partial(aim_at, job.focus, runner.sources)) if job.focus else Aim()
    except InputError as error:
        return Result(build=runner.build, bad_input=str(error))
    sources = (*runner.sources, *aim.files)
    functions, names = runner.ask(partial(source_map, sources)), runner.ask(partial(files, sources))
    return Result(Mapped(functions, aim, names), runner.build)


def _build_of(runner: Runner) -> BuildInfo:
    try:
        return runner.build
    except InputError as error:
        raise UnavailableError(str(error)) from error


_worker = _Worker()
perform, close = _worker.perform, _worker.close
