"""The short reproducer: the model, its inputs, the backend's documented calls and an assertion."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from textwrap import indent

from fuzzer.backends.adapter import Adapter, standalone_source
from fuzzer.backends.registry import telemetry_off
from fuzzer.observation.observe import gradients
from fuzzer.reproducer import imports
from fuzzer.reproducer.assertions import InexpressibleError, assertions
from fuzzer.reproducer.body import Body, body_of
from fuzzer.reproducer.formatting import formatted
from fuzzer.reproducer.requirements import Requirements
from fuzzer.reproducer.results import TREE_LEAVES
from fuzzer.sandbox.variables import heap_check, spelled
from fuzzer.verdict import Verdict


@dataclass(frozen=True)
class Draft:
    """A short reproducer that has yet to be run."""

    text: str
    sets_threads: bool


def drafts(required: Requirements, adapter: Adapter, rate: float = 1) -> Iterator[Draft]:
    """Yield short reproducers of a rendered program, the plainest first and the most exact last.

    The first makes the backend's documented calls. The next also sets the threads and the grad
    mode that the failure was found with. The last makes the calls that found it.
    """
    if "{" in required.outline or required.nested or required.seeds or required.must_raise:
        return
    template = adapter.template
    if template and required.dynamic and not template.dynamic_calls:
        template = None
    for calls, is_exact in dict.fromkeys([(template, False), (template, True), (None, True)]):
        with suppress(InexpressibleError):
            body = body_of(required.subject.text, required, adapter, calls, terse=True)
            text = _assembled(body, _statements(body, required, adapter, is_exact), adapter)
            yield Draft("".join(_remarks(required.verdict, rate)) + text, is_exact)


def _remarks(verdict: Verdict, rate: float) -> Iterator[str]:
    if rate < 1:
        yield f"# This fails in about {rate:.0%} of runs.\n"
    if verdict.site == "SIGABRT" and "corrupted the heap" in verdict.explanation:
        yield f"# Run this with {spelled(heap_check())}\n# to catch the write out of bounds.\n"


def _statements(body: Body, required: Requirements, adapter: Adapter, is_exact: bool) -> str:
    keywords = ["check_device=False"] * ("device" in adapter.settings)
    checks = assertions(required, body.actual, body.expected, keywords)
    text = "\n".join([*body.making, body.eager, *body.backend, *checks])
    if required.autocast:
        text = f'with torch.autocast("cpu", AUTOCAST_AROUND_CALL):\n{indent(text, "    ")}'
    conditions = [f"torch.set_num_threads({adapter.threads})"] * bool(adapter.threads)
    conditions += ["torch.set_grad_enabled(False)"] * ("gradient" not in required.roles)
    return "\n".join([*conditions * is_exact, text])


def _assembled(body: Body, statements: str, adapter: Adapter) -> str:
    parts = [body.subject, body.helpers, TREE_LEAVES]
    parts += [standalone_source(gradients)] * ("gradients(" in statements)
    variables = {**adapter.variables, **telemetry_off("\n".join([*parts, statements]))}
    if "set_num_threads(" in statements:
        variables |= adapter.environment
    needed = ["import torch", *imports.imports_of("\n".join(parts))]
    head = imports.head(needed, list(imports.setting(variables)))
    pieces = [head, *map(imports.without_imports, parts), statements]
    return formatted("\n\n".join(filter(None, pieces)), prune_imports=True)
