"""What is done inside a sandbox. The worker imports this too, so torch is imported late."""

import gc
import pickle
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from fuzzer.backends import dynamo, registry, speedups
from fuzzer.backends.base import Backend, Option, Run, Stage, Traits, UnavailableError
from fuzzer.backends.spec import Value
from fuzzer.jobs import BuildInfo, Target
from fuzzer.run.tracing import Execution, Function, package_path, tracing
from fuzzer.sandbox import culprits, debugger, sites
from fuzzer.subject import Subject
from fuzzer.verdict import Frame, Kind, Outcome, Verdict
from strategies.errors import InputError

if TYPE_CHECKING:
    from fuzzer.reproducer.adapter import Adapter
    from fuzzer.run.observation import Observation

TRACEBACK_KEPT = 8000  # characters
ADVICE_KEPT = 2000  # characters of the message with which a backend refuses

Options = tuple[tuple[str, Value], ...]


@dataclass(frozen=True)
class Loading:
    forks: bool  # a process that has run the backend may fork
    started_threads: bool  # which a fork would not inherit


@dataclass(frozen=True)
class Pipeline:
    """The parts of a backend that depend on its options."""

    stages: tuple[Stage, ...]  # without their functions, which stay in the sandbox
    speedups: tuple[str, ...]


@dataclass(frozen=True)
class Description:
    build: BuildInfo
    traits: Traits
    dynamic: bool
    pipeline: Pipeline  # with the default options
    options: tuple[Option, ...]
    survives_errors: bool
    lowers: bool
    forks: bool  # the host may run the backend, on this machine
    search_path: tuple[str, ...]  # `sys.path`, once the backend is loaded


@dataclass(frozen=True)
class Request:
    """One run of a subject on a backend."""

    target: Target
    subject: Subject
    speedups: tuple[str, ...] = ()  # the names of those to apply
    in_host: bool = False  # with one thread, since OpenMP's pool would not survive a fork
    stage: str | None = None  # stop after this stage
    record: bool = False  # record the kernels that run
    sources: tuple[str, ...] = ()  # trace the Python code in these files
    watches_rewrites: bool = False  # list the stage's rewrites that change the graph
    skipped_rewrite: Frame | None = None
    debug: bool = False  # run under a debugger, for the native stack of a crash
    sealed: bool = False  # return the observation pickled, for a caller that has not imported torch


@dataclass(frozen=True)
class Attempt:
    """What one run gave: an observation, or a verdict if it gave nothing."""

    result: "Observation | bytes | Verdict"
    seconds: float  # inside the backend
    kernels: tuple[str, ...] = ()
    execution: Execution = field(default_factory=dict)
    culprits: frozenset[int] = frozenset()  # the subject's lines that an error seems to come from
    rewrites: tuple[Frame, ...] = ()


def preload() -> None:
    """Import in the host what each executor would otherwise import."""
    for module in ("backends.environment", "run.kernels", "oracle.reference"):
        import_module(f"fuzzer.{module}")


def load(target: Target) -> Loading:
    preload()
    threads = thread_count()
    return Loading(_loaded(target.backend, target.threads)[0].forks, thread_count() > threads)


def thread_count() -> int:
    return psutil.Process().num_threads()


def imported() -> list[str]:
    """Return the modules of this process, each before those that it imported."""
    return list(reversed(sys.modules))


def catch_up(modules: list[str]) -> bool:
    """Import what an executor imported on first use, and return whether this process may fork.

    New packages are left out, since a backend may have to set one up before it is imported.
    """
    packages, threads = set(sys.modules), thread_count()
    for module in modules:
        if module.partition(".")[0] in packages:
            with suppress(Exception):  # some modules are generated, and cannot be imported
                import_module(module)
    return thread_count() <= threads


def obstacle(name: str) -> str | None:
    """Return why a backend cannot run here, or None if it can."""
    try:
        with _loading(name):
            registry.load(name)
    except (UnavailableError, InputError) as error:
        return str(error)
    return None


def describe(target: Target) -> Description:
    """Describe the backend. This may open a device, so it never runs in the host."""
    import torch

    from fuzzer.backends.environment import build_info

    backend, files = _loaded(target.backend, target.threads)
    with _loading(target.backend):
        build = build_info(backend, files, registry.manifest(target.backend).packages)
    return Description(
        build,
        backend.traits,
        backend.run_dynamic is not None,
        pipeline(target, ()),
        backend.options,
        backend.survives_errors,
        backend.lowered is not None,
        backend.forks and not (backend.uses_dynamo and torch.accelerator.is_available()),
        tuple(sys.path),
    )


def pipeline(target: Target, options: Options) -> Pipeline:
    backend = _configured(target, options)
    stages = tuple(replace(stage, run=None, run_dynamic=None) for stage in backend.stages)
    return Pipeline(stages, tuple(speedup.__name__ for speedup in backend.speedups))


def adapter(target: Target, options: Options) -> tuple["Adapter", int]:
    """Return the backend as a script prints it, and the number of threads that it runs with."""
    from fuzzer.reproducer.adapter import describe

    backend = _configured(target, options)
    return describe(backend), backend.threads or target.threads


def attempt(request: Request) -> Attempt:
    """Run a subject, and free all that the run allocated before returning.

    glibc notices a write past the end of a block when the block is freed. The process must die
    then, and not during a later run, which would be blamed for it.
    """
    if request.debug:
        debugger.attach()
    promotions = gc.get_count()[2]
    detached = pickle.dumps(_attempt(request), pickle.HIGHEST_PROTOCOL)
    # The oldest generation is slow to search, and seldom holds any of this run's objects.
    gc.collect(1 if gc.get_count()[2] == promotions else 2)
    found: Attempt = pickle.loads(detached)
    if request.sealed and not isinstance(found.result, Verdict):
        return replace(found, result=pickle.dumps(found.result, pickle.HIGHEST_PROTOCOL))
    return found


def lowered(request: Request) -> Attempt:
    """Return the translator's own operators as the kernels. There are none if it raises."""
    from fuzzer.run.observation import BackendError, Observation, observe

    backend, names = _configured(request.target, request.subject.options), set[str]()

    def lower(*arguments: Any) -> tuple[()]:
        names.update(backend.lowered(*arguments) if backend.lowered else ())
        return ()

    with suppress(BackendError), _conditions(backend, request):
        observe(request.subject, Backend(backend.name, lower))
    return Attempt(Observation({}, ()), 0, tuple(sorted(names)))


def canary(request: Request) -> Verdict:
    """Run and judge a subject here, so that the worker need not have imported torch yet."""
    from fuzzer.oracle.reference import Reference

    target = request.target
    if dynamo.off_switch():
        request = replace(request, sources=("torch/__init__.py",))
    found = _attempt(request)
    if Function("torch/__init__.py", "compile") in found.execution:
        dynamo.probe()  # a user's backend that calls torch.compile has compiled nothing
    if isinstance(found.result, Verdict):
        return found.result
    assert not isinstance(found.result, bytes)
    reference = Reference(request.subject, target.rtol, target.atol)
    return reference.judge(found.result, _configured(target, ()).traits)


def _attempt(request: Request) -> Attempt:
    from fuzzer.run.kernels import recording
    from fuzzer.run.observation import BackendError, observe

    subject = request.subject
    backend = _stopping_at(_configured(request.target, subject.options), request.stage)
    # The user's model may lie beside their backend, but is no part of it.
    sources = tuple(path for path in request.sources if path != package_path(subject.path or ""))
    execution: Execution = {}
    seconds = 0.0
    kernels: list[str] = []

    def measured(run: Run) -> Run:
        def call(*arguments: Any, **settings: Any) -> Any:
            nonlocal seconds, kernels
            started = time.perf_counter()
            try:
                with recording() if request.record else nullcontext(kernels) as kernels:
                    return run(*arguments, **settings)
            finally:
                seconds += time.perf_counter() - started

        return call

    dynamic = measured(backend.run_dynamic) if backend.run_dynamic else None
    timed = replace(backend, run=measured(backend.run), run_dynamic=dynamic)

    @contextmanager
    def traced(_: object) -> Iterator[None]:
        """Trace the backward pass too, since a compiler may compile it only when it runs."""
        nonlocal execution
        with tracing(sources) as execution:
            yield

    rewrites: list[Frame] = []
    try:
        with _conditions(backend, request), _watching(backend, request) as rewrites:
            result = observe(subject, timed, traced if sources else None)
    except BackendError as wrapper:
        error = wrapper.__cause__ or wrapper
        verdict = _raised(error, wrapper.log, backend)
        lines = culprits.lines_of(error, subject.filename)
        return Attempt(verdict, seconds, tuple(kernels), execution, lines, tuple(rewrites))
    return Attempt(result, seconds, tuple(kernels), execution, rewrites=tuple(rewrites))


def _watching(backend: Backend, request: Request) -> AbstractContextManager[list[Frame]]:
    for stage in backend.stages if request.watches_rewrites else ():
        if stage.name == request.stage and stage.watch_rewrites:
            return stage.watch_rewrites(request.skipped_rewrite)
    return nullcontext([])


@contextmanager
def _conditions(backend: Backend, request: Request) -> Iterator[None]:
    """Set the conditions of one run: the threads, an empty graph cache and the speed-ups."""
    import torch

    patches = [each for each in backend.speedups if each.__name__ in request.speedups]
    threads = 1 if request.in_host else backend.threads or request.target.threads
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    with dynamo.empty_graph_cache(), speedups.applied(patches):
        yield


def _stopping_at(backend: Backend, name: str | None) -> Backend:
    if not name or name in [last.name for last in backend.stages[-1:]]:
        return backend
    stage = next((each for each in backend.stages if each.name == name), Stage(name))

    def refuse(*_: object) -> None:
        how = "dynamic shapes" if stage.run else "these options"
        raise NotImplementedError(f"the stage {name} cannot run with {how}")

    return replace(
        backend,
        run=stage.run or refuse,
        run_dynamic=(stage.run_dynamic or refuse) if backend.run_dynamic else None,
        settings={},
        refuses=lambda error: isinstance(error, NotImplementedError) or backend.refuses(error),
    )


@cache
def _loaded(name: str, threads: int) -> tuple[Backend, set[Path]]:
    """Return the backend, and the files that loading it has brought into this process."""
    from fuzzer.backends.environment import loaded_files

    before = loaded_files()
    with _loading(name):
        backend = registry.load(name, threads=threads, probe=False)
    return backend, loaded_files() - before


@cache
def _configured(target: Target, options: Options) -> Backend:
    backend, _ = _loaded(target.backend, target.threads)
    return registry.for_this_build(target.backend, dict(options)) if options else backend


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except (UnavailableError, InputError):
        raise
    except Exception as error:
        raise UnavailableError(f"Loading {name} raised {sites.explanation(error)}") from error


def _raised(error: BaseException, log: str, backend: Backend) -> Verdict:
    explanation, site = sites.explanation(error), sites.site(error)
    if backend.refuses(error):
        advice = sites.shortened(sites.full_message(error), ADVICE_KEPT)
        return Verdict(Outcome.UNSUPPORTED, None, explanation, site=site, log=advice)
    log = sites.shortened(log, TRACEBACK_KEPT, "\n[…]\n")
    return Verdict(
        Outcome.FAIL, Kind.ERROR, explanation, site=site, log=log, frames=sites.frames(error)
    )
