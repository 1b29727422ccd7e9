"""What is done inside a sandbox. The worker imports this too, so torch is imported late."""

import gc
import pickle
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import psutil

from fuzzer.backends import dynamo, registry, speedups
from fuzzer.backends.adapter import Adapter, adapter_of
from fuzzer.backends.base import Backend, Stage, UnavailableError, uncompiled
from fuzzer.jobs import Target
from fuzzer.sandbox import culprits, debugger, probes, sites
from fuzzer.sandbox.messages import Attempt, Description, Options, Pipeline, Request, Seen, Watch
from fuzzer.tracing import Execution, Function, package_path, tracing
from fuzzer.verdict import Frame, Kind, Outcome, Verdict
from strategies.errors import InputError

TRACEBACK_KEPT = 8000  # characters
ADVICE_KEPT = 2000  # characters of the message with which a backend refuses


def preload() -> None:
    """Import in the host what each executor would otherwise import."""
    for module in ("backends.environment", "observation.kernels", "oracle.reference"):
        import_module(f"fuzzer.{module}")


def load(target: Target) -> bool:
    """Load the backend, and return whether a fork can use it. A fork inherits no threads."""
    preload()
    threads = thread_count()
    backend, _ = _loaded(target.backend, target.threads)
    return backend.forks or thread_count() <= threads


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
        pipeline(target, ()),
        backend.options,
        backend.survives_errors,
        backend.lowered is not None,
        backend.forks and not (backend.uses_dynamo and torch.accelerator.is_available()),
        tuple(sys.path),
    )


def pipeline(target: Target, options: Options) -> Pipeline:
    backend = _configured(target, options)
    stages = tuple(replace(stage, compile=None) for stage in backend.stages)
    return Pipeline(stages, tuple(speedup.__name__ for speedup in backend.speedups))


def adapter(target: Target, options: Options) -> tuple[Adapter, int]:
    """Return the backend as a script prints it, and the number of threads that it runs with."""
    backend = _configured(target, options)
    return adapter_of(backend), backend.threads or target.threads


def attempt(request: Request) -> Attempt:
    """Run a subject, and free all that the run allocated before returning.

    glibc notices a write past the end of a block when the block is freed. The process must die
    then, and not during a later run, which would be blamed for it.
    """
    if request.watch.native_stack:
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
    from fuzzer.observation.observe import BackendError, Observation, observe

    backend, names = _configured(request.target, request.subject.options), set[str]()

    def lower(*arguments: Any) -> tuple[()]:
        names.update(backend.lowered(*arguments) if backend.lowered else ())
        return ()

    with suppress(BackendError), _conditions(backend, request):
        observe(request.subject, Backend(uncompiled(lower)))
    return Attempt(Observation({}, ()), 0, Seen(tuple(sorted(names))))


def canary(request: Request) -> Verdict:
    """Run and judge a subject here, so that the worker need not have imported torch yet."""
    from fuzzer.oracle.reference import Reference

    target = request.target
    if dynamo.off_switch():
        request = replace(request, watch=Watch(sources=("torch/__init__.py",)))
    found = _attempt(request)
    if Function("torch/__init__.py", "compile") in found.seen.execution:
        dynamo.probe()  # a user's backend that calls torch.compile has compiled nothing
    if isinstance(found.result, Verdict):
        return found.result
    assert not isinstance(found.result, bytes)
    reference = Reference(request.subject, target.rtol, target.atol)
    return reference.judge(found.result, _configured(target, ()).traits)


def _attempt(request: Request) -> Attempt:
    from fuzzer.observation.kernels import recording
    from fuzzer.observation.observe import BackendError, observe

    subject, watch = request.subject, request.watch
    backend = _stopping_at(_configured(request.target, subject.options), request.stage)
    # The user's model may lie beside their backend, but is no part of it.
    sources = tuple(path for path in watch.sources if path != package_path(subject.path or ""))
    execution: Execution = {}
    kernels: list[str] = []
    rewrites: list[Frame] = []
    seconds = 0.0

    @contextmanager
    def watched(_: object) -> Iterator[None]:
        """Cover the backward pass too, since a compiler may compile it only when it runs."""
        nonlocal execution, kernels, seconds
        started = time.perf_counter()
        try:
            with (
                recording() if watch.kernels else nullcontext(kernels) as kernels,
                tracing(sources) if sources else nullcontext(execution) as execution,
            ):
                yield
        finally:
            seconds += time.perf_counter() - started

    reach: dict[str, int] = {}
    try:
        with (
            _conditions(backend, request),
            _watching(backend, request) as rewrites,
            probes.probing(watch.probed) if watch.probed else nullcontext(reach) as reach,
        ):
            observation = observe(subject, backend, watched, value_sets=request.value_sets)
    except BackendError as wrapper:
        error = wrapper.__cause__ or wrapper
        lines = culprits.lines_of(error, subject.filename)
        seen = Seen(tuple(kernels), execution, tuple(rewrites), lines, reach)
        return Attempt(_raised(error, wrapper.log, backend), seconds, seen)
    seen = Seen(tuple(kernels), execution, tuple(rewrites), reach=reach)
    return Attempt(observation, seconds, seen)


def _watching(backend: Backend, request: Request) -> AbstractContextManager[list[Frame]]:
    for stage in backend.stages if request.watch.rewrites else ():
        if stage.name == request.stage and stage.watch_rewrites:
            return stage.watch_rewrites(request.watch.skipped_rewrite)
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

    def refuse(*_: object) -> NoReturn:
        raise NotImplementedError(f"the stage {name} cannot run with these options")

    return replace(
        backend,
        compile=stage.compile or refuse,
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
