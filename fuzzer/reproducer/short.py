"""The short reproducer: the model, its inputs, the backend's documented calls and an assertion."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from textwrap import indent

from fuzzer.backends.registry import telemetry_off
from fuzzer.oracle.reference import Reference
from fuzzer.reproducer import imports
from fuzzer.reproducer.adapter import Adapter, ExampleText, standalone_source
from fuzzer.reproducer.assertions import InexpressibleError, Side, assertions
from fuzzer.reproducer.formatting import formatted
from fuzzer.reproducer.inlining import Function, bound_names
from fuzzer.reproducer.requirements import Requirements, requirements_of
from fuzzer.reproducer.runs import TREE_LEAVES
from fuzzer.run.observation import gradients
from fuzzer.sandbox.variables import heap_check, spelled
from fuzzer.verdict import Kind, Verdict

# The variables of a short reproducer, beside its inputs.
_VARIABLES = {"Model", "get_inputs", "expected", "eager_model", "eager_inputs", "F", "nn"}


@dataclass(frozen=True)
class Draft:
    """A short reproducer that has yet to be run."""

    text: str
    sets_threads: bool


def drafts(
    reference: Reference, adapter: Adapter, verdict: Verdict, rate: float = 1
) -> Iterator[Draft]:
    """Yield short reproducers of a rendered program, the plainest first and the most exact last.

    The first makes the backend's documented calls. The next also sets the threads and the grad
    mode that the failure was found with. The last makes the calls that found it.
    """
    required = requirements_of(reference, adapter.traits, verdict)
    if "{" in required.outline or required.nested or required.seeds or required.must_raise:
        return
    own = _own_calls(adapter)
    is_usable = adapter.example and _function(adapter.example, required, adapter)
    plainest = adapter.example if adapter.example and is_usable else own
    for calls, is_exact in dict.fromkeys([(plainest, False), (plainest, True), (own, True)]):
        writer = _Writer(reference.subject.text, required, adapter, verdict, calls, calls is own)
        with suppress(InexpressibleError):
            yield Draft("".join(_remarks(verdict, rate)) + writer.text(is_exact), is_exact)


def _own_calls(adapter: Adapter) -> ExampleText:
    if adapter.traits.keeps_structure:
        return ExampleText(adapter.source, adapter.dynamic_source, "nested", "{}")
    return ExampleText(adapter.source, adapter.dynamic_source, "unknown", "{}")


def _function(calls: ExampleText, required: Requirements, adapter: Adapter) -> Function | None:
    """Return the function with the settings filled in, or None if it cannot be inlined."""
    source = calls.dynamic_source if required.dynamic else calls.source
    if source is None:
        return None
    function = _last_function(source)
    is_called = f"{function.name}(" in function.dependencies
    return function if not is_called and function.bind(adapter.settings) else None


def _last_function(source: str) -> Function:
    last = ast.parse(source).body[-1]
    assert isinstance(last, ast.FunctionDef)
    return Function(source, last.name)


def _remarks(verdict: Verdict, rate: float) -> Iterator[str]:
    if rate < 1:
        yield f"# This fails in about {rate:.0%} of runs.\n"
    if verdict.site == "SIGABRT" and "corrupted the heap" in verdict.explanation:
        yield f"# Run this with {spelled(heap_check())}\n# to catch the write out of bounds.\n"


@dataclass(frozen=True)
class _Writer:
    subject: str
    required: Requirements
    adapter: Adapter
    verdict: Verdict
    calls: ExampleText
    is_own: bool  # the calls are the backend's `run`, which is printed with nothing left out

    def text(self, is_exact: bool) -> str:
        required, adapter = self.required, self.adapter
        function = _function(self.calls, required, adapter)
        subject, making, ours, eager = self._sides(function)
        if function and function.variables & {*_VARIABLES, *_listed(ours.inputs)}:
            function = None

        # A lone output is picked out and converted where it is computed.
        result = "actual = {}"
        if self._has_lone_tensor():
            lone = replace(ours, name="{}").at(required.rows[0].place)
            result, ours = f"actual = {lone}", replace(ours, returns="nested", to_torch="{}")
        helpers, running = self._running(function, ours, result)
        keywords = ["check_device=False"] * ("device" in adapter.settings)
        checks = list(assertions(required, self.verdict, ours, eager, keywords))

        conditions = [f"torch.set_num_threads({adapter.threads})"] * bool(adapter.threads)
        conditions += ["torch.set_grad_enabled(False)"] * ("gradient" not in required.roles)
        statements = "\n".join([*making, *running, *checks])
        if required.autocast:
            statements = (
                f'with torch.autocast("cpu", AUTOCAST_AROUND_CALL):\n{indent(statements, "    ")}'
            )
        statements = "\n".join([*conditions * is_exact, statements])
        if "gradients(" in statements:
            helpers += f"\n\n\n{standalone_source(gradients)}"
        if "tree_leaves(" in statements:
            helpers += f"\n{TREE_LEAVES}"
        return self._assembled(subject, helpers, statements)

    def _has_lone_tensor(self) -> bool:
        required = self.required
        is_lone = required.outline == "_" and required.rows and required.rows[0].expected.is_tensor
        return bool(is_lone) and not required.dynamic and self.verdict.kind is not Kind.STRUCTURE

    def _sides(self, function: Function | None) -> tuple[str, list[str], Side, Side]:
        """Return the subject, the statements that run it in eager, and the names of both runs."""
        required = self.required
        eager = Side("expected", "model", "inputs", required.dynamic, required.outline)
        # Moving a model to a device changes it in place, and with it what eager's graph refers to.
        is_moved = "device" in self.adapter.settings and (required.learned or required.aliases)
        is_shared = not (required.writes or is_moved or {"input", "buffer"} & required.roles)
        subject, (assignments, names) = self.subject, _input_statements(self.subject)
        name, made = "inputs", "get_inputs()"
        if required.dynamic:
            name, made = "input_sets", "[get_inputs(n) for n in EXTRA_SIZES]"
        making = [f"model, {name} = Model(), {made}"]
        eager = ours = replace(eager, inputs=name)
        if not is_shared:
            eager = replace(eager, model="eager_model", inputs="eager_inputs")
            making.insert(0, f"eager_model, eager_inputs = Model(), {made}")
        elif not required.dynamic:
            subject = imports.without(subject, _is_get_inputs)
            making = ["model = Model()", *assignments]
            eager = ours = replace(eager, inputs=names)
            if function and function.needs_a_list():
                making.append(f"inputs = [{', '.join(names)}]")
                ours = replace(ours, inputs="inputs")
        if required.dynamic:
            making.append(f"expected = [{eager.model}(*inputs) for inputs in {eager.inputs}]")
        else:
            arguments = ", ".join(names) if is_shared else f"*{eager.inputs}"
            making.append(f"expected = {eager.model}({arguments})")
        returns, to_torch = self.calls.returns, self.calls.to_torch
        if returns == "unknown":
            returns = "nested" if self.adapter.traits.keeps_structure else returns
            to_torch = to_torch if returns == "nested" else "torch.as_tensor({})"
        return (
            subject,
            making,
            replace(ours, name="actual", returns=returns, to_torch=to_torch),
            eager,
        )

    def _running(self, function: Function | None, ours: Side, result: str) -> tuple[str, list[str]]:
        """Return the definitions that the backend needs, and the statements that set `actual`."""
        required = self.required
        inputs = ours.inputs if isinstance(ours.inputs, str) else f"[{', '.join(ours.inputs)}]"
        if function:
            needed = {
                "clone": required.writes,
                "contiguous": required.strided,
                "detach": bool(required.learned),
            }
            no_ops = [] if self.is_own else [name for name in needed if not needed[name]]
            helpers = "\n".join([*function.imports, function.dependencies])
            return helpers, function.inlined(inputs, result, no_ops)
        if not self.is_own:
            raise InexpressibleError
        source = (required.dynamic and self.calls.dynamic_source) or self.calls.source
        name = _last_function(source).name
        keywords = "".join(f", {key}={value!r}" for key, value in self.adapter.settings.items())
        if required.dynamic and not self.calls.dynamic_source:
            return source, [f"actual = [{name}(model, each{keywords}) for each in {inputs}]"]
        return source, [result.format(f"{name}(model, {inputs}{keywords})")]

    def _assembled(self, subject: str, helpers: str, statements: str) -> str:
        adapter, everything = self.adapter, "\n".join([subject, helpers, statements])
        variables = {**adapter.variables, **telemetry_off(everything)}
        if "set_num_threads(" in statements:
            variables |= adapter.environment
        definitions = [imports.without_imports(part) for part in (subject, helpers)]
        body = re.sub(r"\n{4,}", "\n\n\n", "\n\n\n".join([*filter(None, definitions), statements]))
        needed = [*imports.imports_of(subject), *imports.imports_of(helpers), "import torch"]
        used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
        needed = [line for line in needed if bound_names(ast.parse(line).body) & used]
        head = imports.head(needed, list(imports.setting(variables)))
        gap = "\n" * (3 if body.startswith("class ") else 2)
        return formatted(f"{head}{gap}{body}\n")


def _listed(inputs: str | tuple[str, ...]) -> tuple[str, ...]:
    return () if isinstance(inputs, str) else inputs


def _is_get_inputs(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef) and node.name == "get_inputs"


def _input_statements(subject: str) -> tuple[list[str], tuple[str, ...]]:
    """Return the statements of a rendered `get_inputs`, and the variables that it returns."""
    function = next(filter(_is_get_inputs, ast.parse(subject).body))
    match function:
        case ast.FunctionDef(body=[*assignments, ast.Return(ast.List(names))]):
            return list(map(ast.unparse, assignments)), tuple(map(ast.unparse, names))
    raise InexpressibleError
