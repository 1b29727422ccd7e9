"""The statements that every reproducer has: make the model, run it in eager and on the backend."""

import ast
import re
from dataclasses import dataclass, replace

from fuzzer.backends.adapter import Adapter
from fuzzer.backends.base import Template
from fuzzer.reproducer import imports
from fuzzer.reproducer.assertions import InexpressibleError, Side
from fuzzer.reproducer.requirements import Requirements
from fuzzer.reproducer.template import filled, keywords


@dataclass(frozen=True)
class Body:
    subject: str  # the source of the model
    helpers: str  # the imports and definitions that the backend needs
    making: list[str]  # the statements that make the models and their inputs
    eager: str  # the statement that sets `expected`
    backend: list[str]  # the statements that set `actual`
    expected: Side
    actual: Side


def body_of(
    subject: str,
    required: Requirements,
    adapter: Adapter,
    template: Template | None,
    *,
    terse: bool,
) -> Body:
    """Return the statements for a template's calls, or else for the backend's own function.

    A `terse` body is for a rendered program. Eager and the backend then share the model and the
    inputs where that is safe, and a lone output is converted where it is computed.
    """
    name = "input_sets" if required.dynamic else "inputs"
    made = f"{_made(required, 'Model')}, {_inputs(required)}"
    making = [f"model, {name} = {made}"]
    eager = ours = Side("expected", "model", name, required.dynamic, required.outline)
    if not (terse and _may_share(required, adapter)):
        making.insert(0, f"eager_model, eager_inputs = {made}")
        eager = replace(eager, model="eager_model", inputs="eager_inputs")
    elif not required.dynamic:
        assignments, names = _input_statements(subject)
        subject = imports.without(subject, _is_get_inputs)
        making = ["model = Model()", *assignments]
        eager = replace(eager, inputs=names)
        if template:
            ours = eager
        else:
            making.append(f"inputs = [{', '.join(names)}]")
    ours = _returning(replace(ours, name="actual"), adapter, template)

    if template:
        helpers, (*running, result) = _documented(template, ours, required, adapter)
    else:
        helpers, (*running, result) = adapter.source, _own(required, adapter)
    indent, result, comment = re.findall(r"^( *)(.*?)(  #.*)?$", result)[0]
    if required.dynamic:
        result = f"[{result} for inputs in input_sets]"
    elif terse and required.has_lone_tensor:
        result = replace(ours, name="RESULT").at(required.rows[0].place).replace("RESULT", result)
        ours = replace(ours, returns="nested", to_torch="{}")
    running.append(f"{indent}actual = {result}{comment}")
    return Body(subject, helpers, making, _eager_statement(eager), running, eager, ours)


def _may_share(required: Requirements, adapter: Adapter) -> bool:
    # Moving a model to a device changes it in place, and with it what eager's graph refers to.
    is_moved = "device" in adapter.settings and (required.learned or required.aliases)
    return not (required.writes or is_moved or {"input", "buffer"} & required.roles)


def _made(required: Requirements, function: str, *arguments: str) -> str:
    if required.seeds:
        return f"seeded({', '.join([function, *arguments])})"
    return f"{function}({', '.join(arguments)})"


def _inputs(required: Requirements) -> str:
    if not required.dynamic:
        return required.listing.format(_made(required, "get_inputs"))
    return f"[{required.listing.format(_made(required, 'get_inputs', 'n'))} for n in EXTRA_SIZES]"


def _eager_statement(eager: Side) -> str:
    if eager.dynamic:
        return f"expected = [{eager.model}(*inputs) for inputs in {eager.inputs}]"
    arguments = f"*{eager.inputs}" if isinstance(eager.inputs, str) else ", ".join(eager.inputs)
    return f"expected = {eager.model}({arguments})"


def _returning(ours: Side, adapter: Adapter, template: Template | None) -> Side:
    if template and template.returns != "unknown":
        return replace(ours, returns=template.returns, to_torch=template.to_torch)
    if adapter.traits.keeps_structure:
        return ours
    return replace(ours, returns="unknown", to_torch="torch.as_tensor({})")


def _documented(
    template: Template, ours: Side, required: Requirements, adapter: Adapter
) -> tuple[str, list[str]]:
    """Return the imports of a template, and its other lines."""
    calls = template.dynamic_calls if required.dynamic else template.calls
    if calls is None:
        raise InexpressibleError
    needed = {"clone": required.writes, "contiguous": required.strided, "detach": required.learned}
    no_ops = [method for method in needed if not needed[method]]
    inputs = "inputs" if required.dynamic else ours.inputs
    lines = filled(calls, inputs, adapter.settings, no_ops).split("\n")
    count = next(i for i, line in enumerate(lines) if not line.startswith(("import ", "from ")))
    return "\n".join(lines[:count]), lines[count:]


def _own(required: Requirements, adapter: Adapter) -> list[str]:
    settings = keywords(adapter.settings)
    if required.dynamic and not adapter.traits.dynamic:
        return [f"{adapter.function}(model, [inputs]{settings})(inputs)"]
    examples = "input_sets" if required.dynamic else "[inputs]"
    return [f"compiled = {adapter.function}(model, {examples}{settings})", "compiled(inputs)"]


def _is_get_inputs(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef) and node.name == "get_inputs"


def _input_statements(subject: str) -> tuple[list[str], tuple[str, ...]]:
    """Return the statements of a rendered `get_inputs`, and the variables that it returns."""
    function = next(filter(_is_get_inputs, ast.parse(subject).body))
    match function:
        case ast.FunctionDef(body=[*assignments, ast.Return(ast.List(names))]):
            return list(map(ast.unparse, assignments)), tuple(map(ast.unparse, names))
    raise InexpressibleError
