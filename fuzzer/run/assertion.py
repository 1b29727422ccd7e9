"""The oracle as an assertion. The backend runs in the caller's process, where a debugger is."""

from functools import cache

from hypothesis import currently_in_test_context, reject

from fuzzer.backends import dynamo, registry, user
from fuzzer.backends.base import Backend, Run
from fuzzer.jobs import Target
from fuzzer.oracle.reference import Reference
from fuzzer.reproducer.adapter import describe
from fuzzer.reproducer.script import standalone
from fuzzer.run.observation import BackendError, observe
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Outcome, Verdict

_load = cache(registry.load)


def assert_agrees(
    subject: Subject, given: str | Run, rtol: float | None, atol: float | None
) -> None:
    __tracebackhide__ = True
    backend = _load(given) if isinstance(given, str) else Backend(repr(given), given)
    reference, cause = Reference(subject, rtol, atol), None
    try:
        with dynamo.empty_graph_cache():
            observed = observe(subject, backend)
        verdict = reference.judge(observed, backend.traits)
    except BackendError as error:
        cause = error.__cause__ or error
        if backend.refuses(cause) or reference.excuses():
            if currently_in_test_context():
                reject()
            raise cause from None
        verdict = Verdict(Outcome.FAIL, Kind.ERROR, f"{type(cause).__name__}: {cause}")
    if verdict.outcome is Outcome.FAIL:
        shown = _script(reference, backend if isinstance(given, str) else _by_name(given), verdict)
        raise AssertionError(f"{verdict.explanation}\n\n{shown}") from cause


def _by_name(function: Run) -> Backend | None:
    """Return the function as a backend that a script can import, or None for a local function."""
    name, code = getattr(function, "__qualname__", "<"), getattr(function, "__code__", None)
    if "<" in name or code is None:
        return None
    place = f"{code.co_filename}:{name}"
    return Backend(place, user.run, {"function": place})


def _script(reference: Reference, backend: Backend | None, verdict: Verdict) -> str:
    if backend is None:
        return reference.subject.source
    title = verdict.explanation.partition("\n")[0]
    return standalone(
        reference,
        describe(backend),
        verdict,
        title=title,
        timeout=Target.timeout,
        memory=Target.memory,
    )
