"""What is done inside a sandbox. The worker imports this to name a task, so torch comes late."""

import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import psutil

from fuzzer.backends import registry
from fuzzer.backends.base import Backend, Run, Stage, Traits, UnavailableError
from fuzzer.jobs import BuildInfo, Target
from fuzzer.run.tracing import Execution, tracing
from fuzzer.sandbox import sites
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.errors import InputError

if TYPE_CHECKING:
    from fuzzer.reproducer.adapter import Adapter
    from fuzzer.run.observation import Observation

TRACEBACK_KEPT = 8000  # characters


@dataclass(frozen=True)
class Loading:
    forks: bool  # the host may also run the backend
    started_threads: bool  # which a fork would not inherit


@dataclass(frozen=True)
class Description:
    build: BuildInfo
    traits: Traits
    dynamic: bool
    stages: tuple[Stage, ...]  # without their `run`, which stays in the sandbox
    survives_errors: bool
    lowers: bool


@dataclass(frozen=True)
class Attempt:
    """One run of a subject: what it gave, or a verdict if it gave nothing."""

    result: "Observation | Verdict"
    seconds: float  # inside the backend
    kernels: tuple[str, ...] = ()
    execution: Execution = field(default_factory=dict)


def preload() -> None:
    """Import in the host what each executor would otherwise import."""
    for module in ("backends.environment", "run.kernels", "oracle.reference"):
        import_module(f"fuzzer.{module}")


def load(name: str) -> Loading:
    preload()
    threads = psutil.Process().num_threads()
    return Loading(_backend(name).forks, psutil.Process().num_threads() > threads)


def imported() -> list[str]:
    """The modules of this process, each before those that it imported."""
    return list(reversed(sys.modules))


def catch_up(modules: list[str]) -> bool:
    """Import what an executor imported on first use, and say whether this process may still fork.

    Only within packages that are already here: a backend may set up a new one before its import.
    """
    packages, threads = set(sys.modules), psutil.Process().num_threads()
    for module in modules:
        if module.partition(".")[0] in packages:
            with suppress(Exception):  # some are made on the fly, and cannot be imported
                import_module(module)
    return psutil.Process().num_threads() <= threads


def obstacle(name: str) -> str | None:
    try:
        _backend(name)
    except (UnavailableError, InputError) as error:
        return str(error)
    return None


def describe(name: str) -> Description:
    from fuzzer.backends.environment import build_info

    backend = _backend(name)
    return Description(
        build_info(backend),
        backend.traits,
        backend.run_dynamic is not None,
        tuple(replace(stage, run=None) for stage in backend.stages),
        backend.survives_errors,
        backend.lowered is not None,
    )


def adapter(name: str) -> "Adapter":
    from fuzzer.reproducer.adapter import describe

    return describe(_backend(name))


def attempt(
    name: str,
    subject: Subject,
    stage: str | None = None,
    record: bool = False,
    sources: tuple[str, ...] = (),
) -> Attempt:
    from fuzzer.run.kernels import recording
    from fuzzer.run.observation import BackendError, observe

    backend = _backend(name)
    if stopping := next((each.run for each in backend.stages if each.name == stage), None):
        backend = replace(backend, run=stopping, run_dynamic=None, settings={})
    execution: Execution = {}
    seconds = 0.0
    kernels: list[str] = []

    def measured(run: Run) -> Run:
        def call(*arguments: Any, **settings: Any) -> Any:
            nonlocal seconds, kernels, execution
            started = time.perf_counter()
            try:
                with ExitStack() as observers:
                    if record:
                        kernels = observers.enter_context(recording())
                    if sources:
                        execution = observers.enter_context(tracing(sources))
                    return run(*arguments, **settings)
            finally:
                seconds += time.perf_counter() - started

        return call

    dynamic = measured(backend.run_dynamic) if backend.run_dynamic else None
    result: Observation | Verdict
    try:
        result = observe(subject, replace(backend, run=measured(backend.run), run_dynamic=dynamic))
    except BackendError as wrapper:
        result = _raised(wrapper.__cause__ or wrapper, wrapper.log, backend)
    return Attempt(result, seconds, tuple(kernels), execution)


def lowered(name: str, subject: Subject) -> Attempt:
    """The translator's own operators, as the kernels. There are none if it raises."""
    from fuzzer.run.observation import BackendError, Observation, observe

    backend, names = _backend(name), set[str]()

    def lower(*arguments: Any) -> tuple[()]:
        names.update(backend.lowered(*arguments) if backend.lowered else ())
        return ()

    with suppress(BackendError):
        observe(subject, Backend(name, lower))
    return Attempt(Observation({}, ()), 0, tuple(sorted(names)))


def canary(target: Target, subject: Subject) -> Verdict:
    """Judged on the spot, so that the worker need not have imported torch yet."""
    from fuzzer.oracle.reference import Reference

    result = attempt(target.backend, subject).result
    if isinstance(result, Verdict):
        return result
    reference = Reference(subject, target.rtol, target.atol)
    return reference.judge(result, _backend(target.backend).traits)


@cache
def _backend(name: str) -> Backend:
    try:
        return registry.load(name)
    except (UnavailableError, InputError):
        raise
    except Exception as error:
        raise UnavailableError(f"Loading {name} raised {sites.explanation(error)}") from error


def _raised(error: BaseException, log: str, backend: Backend) -> Verdict:
    explanation, site = sites.explanation(error), sites.site(error)
    if backend.refuses(error):
        return Verdict(Outcome.UNSUPPORTED, None, explanation, site=site)
    if len(log) > TRACEBACK_KEPT:  # the root cause is printed first, and the last error last
        log = f"{log[: TRACEBACK_KEPT * 3 // 4]}\n[…]\n{log[-TRACEBACK_KEPT // 4 :]}"
    return Verdict(
        Outcome.FAIL, Kind.ERROR, explanation, site=site, log=log, frames=sites.frames(error)
    )
