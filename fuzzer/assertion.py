"""The oracle as an assertion. The backend runs in the caller's process, where a debugger is."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from hypothesis import currently_in_test_context, reject
from torch import nn

from fuzzer.backends import dynamo, registry, user
from fuzzer.backends.adapter import adapter_of
from fuzzer.backends.base import Backend, uncompiled
from fuzzer.jobs import Target
from fuzzer.observation import live
from fuzzer.observation.observe import BackendError, observe, unpacking_in_eager
from fuzzer.oracle.reference import Reference
from fuzzer.reproducer.requirements import requirements_of
from fuzzer.reproducer.script import standalone
from fuzzer.subject import Subject
from fuzzer.tracing import Function, tracing
from fuzzer.verdict import Kind, Outcome, Verdict

Run = Callable[..., Any]  # a user's `run(model, inputs)`

_load = cache(registry.load)
_COMPILE = Function("torch/__init__.py", "compile")


def assert_agrees(
    subject: Subject, given: str | Run, rtol: float | None, atol: float | None
) -> None:
    __tracebackhide__ = True
    backend, reference = _backend(given), Reference(subject, rtol, atol)
    verdict, cause = _judge(subject, reference, backend)
    if cause and verdict.outcome is not Outcome.FAIL:
        if currently_in_test_context():
            reject()
        raise cause from None
    if verdict.outcome is Outcome.FAIL:
        shown = _script(reference, backend if isinstance(given, str) else _by_name(given), verdict)
        raise AssertionError(f"{verdict.explanation}\n\n{shown}") from cause


def assert_module_agrees(
    module: nn.Module, inputs: Any, given: str | Run, rtol: float | None, atol: float | None
) -> None:
    """Nothing short of a pass will do, since the user has no other program to try instead."""
    __tracebackhide__ = True
    backend = _backend(given)
    with live.subject_of(module, inputs) as subject:
        unpacking = unpacking_in_eager(subject)
        reference = Reference(subject, rtol, atol, thorough=True)
        verdict, cause = _judge(replace(subject, unpacking=unpacking), reference, backend)
    if verdict.outcome is not Outcome.PASS:
        summaries = (each.summary for each in verdict.differences)
        lines = dict.fromkeys([verdict.explanation, *summaries])
        raise AssertionError(f"{verdict.outcome}: " + "\n".join(lines)) from cause


def _backend(given: str | Run) -> Backend:
    if isinstance(given, str):
        return _load(given, threads=torch.get_num_threads())
    return Backend(uncompiled(given), name=repr(given), takes_any_model=True)


def _judge(
    subject: Subject, reference: Reference, backend: Backend
) -> tuple[Verdict, BaseException | None]:
    """Return the verdict, and the exception that the backend raised, if any."""
    try:
        with _as_shipped(backend):
            observed = observe(subject, backend)
    except BackendError as error:
        cause = error.__cause__ or error
        explanation = f"{type(cause).__name__}: {cause}"
        if backend.refuses(cause):
            return Verdict(Outcome.UNSUPPORTED, None, explanation), cause
        if excuse := reference.excuses():
            return Verdict(Outcome.UNDEFINED, None, excuse), cause
        return Verdict(Outcome.FAIL, Kind.ERROR, explanation), cause
    return reference.judge(observed, backend.traits), None


@contextmanager
def _as_shipped(backend: Backend) -> Iterator[None]:
    """Run with the backend's threads and an empty graph cache. Refuse a compiler that is off."""
    with ExitStack() as stack:
        if backend.threads:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(backend.threads)
        stack.enter_context(dynamo.empty_graph_cache())
        called = stack.enter_context(tracing((_COMPILE.file,))) if dynamo.off_switch() else {}
        yield
    if _COMPILE in called:
        dynamo.probe()


def _by_name(function: Run) -> Backend | None:
    """Return the function as a backend that a script can import, or None for a local function."""
    name, code = getattr(function, "__qualname__", "<"), getattr(function, "__code__", None)
    if "<" in name or code is None:
        return None
    place = f"{code.co_filename}:{name}"
    return Backend(user.compile_model, {"function": place}, name=place)


def _script(reference: Reference, backend: Backend | None, verdict: Verdict) -> str:
    if backend is None:
        return reference.subject.source
    title = verdict.explanation.partition("\n")[0]
    required = requirements_of(reference, backend.traits, verdict)
    return standalone(required, adapter_of(backend), Target(backend.name), title)
