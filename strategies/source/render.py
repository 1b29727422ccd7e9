"""Renders a program as Python source that defines `Model` and `get_inputs()`."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from strategies.catalogue.declarations import spelling_of
from strategies.catalogue.spelling import Block, Module
from strategies.program import later, literals
from strategies.program.later import EXTRA_SIZES
from strategies.program.model import Call, Leaf, Program, Ref
from strategies.source.functions import top_level
from strategies.source.statements import Scope, definitions, returning

# Each line is emitted if its key occurs in the rendered code.
_IMPORTS = {
    "base64.": "import base64",
    "math.": "import math",
    "zlib.": "import zlib",
    "": "import torch",
    "F.": "import torch.nn.functional as F",
    "utils.checkpoint.": "import torch.utils.checkpoint",
    "nn.": "from torch import nn",
    "_nnpack_": "\ntorch._nnpack_available()  # initialises NNPACK",
}


def source(program: Program) -> str:
    names = names_of(program)
    attributes = ["fullgraph = False"] * program.has_graph_break
    methods = [attributes, list(_init(program, names)), list(_forward(program, names))]
    body = "\n\n".join("\n".join(f"    {line}" for line in method) for method in methods if method)
    text = f"{body}\n\n\n" + "\n".join(_get_inputs(program, names))
    imports = "\n".join(line for used, line in _IMPORTS.items() if used in text)
    constants = [f"EXTRA_SIZES = {EXTRA_SIZES}"] * program.has_later_calls
    constants += [f"AUTOCAST_AROUND_CALL = {program.autocast}"] * bool(program.autocast)
    classes = dict.fromkeys(each for call in program.calls for each in definitions(call))
    head = "\n\n".join(filter(None, [imports, "\n".join(constants)]))
    return "\n\n\n".join([head, *classes, f"class Model(torch.nn.Module):\n{text}\n"])


def calls_by_line(program: Program) -> dict[int, Call]:
    """Return the call that each line of `forward` makes, by its number in the source."""
    before_body = source(program).rpartition("    def forward(")[0].count("\n") + 1
    statements = _statements(program, names_of(program))
    return {number: call for number, (call, _) in enumerate(statements, before_body + 1)}


def names_of(program: Program) -> dict[int, str]:
    """Return the name in the source of each leaf, each number and each used result, by id.

    The module of a call is listed under `~call.id`.
    """
    inputs = program.inputs
    short = len(inputs) <= 3
    names = {leaf.id: "xyz"[i] if short else f"x{i}" for i, leaf in enumerate(inputs)}
    names |= {number.id: f"n{i}" for i, number in enumerate(program.numbers)}
    for i, (call, module) in enumerate(_modules(program)):
        names[~call.id] = f"self.m{i}"
        for key, ref in module.state(call.arguments).items():
            names.setdefault(ref.id, f"self.m{i}.{key.replace('__', '.')}")
    held = (leaf for leaf in program.leaves if leaf.id not in names)
    names |= {leaf.id: f"self.w{i}" for i, leaf in enumerate(held)}
    blocks = {call.id for call in program.calls if isinstance(spelling_of(call), Block)}
    assigned = program.used_ids | blocks
    results = (call for call in program.calls if call.id in assigned)
    return names | {call.id: f"t{i}" for i, call in enumerate(results)}


def _parameters(program: Program, names: Mapping[int, str]) -> list[str]:
    return [names[input.id] for input in program.inputs + program.numbers]


def _modules(program: Program) -> Iterator[tuple[Call, Module]]:
    for call in program.calls:
        if isinstance(spelling := spelling_of(call), Module):
            yield call, spelling


def _init(program: Program, names: Mapping[int, str]) -> Iterator[str]:
    leaves = {leaf.id: leaf for leaf in program.leaves}
    modules = list(_modules(program))
    held = [leaf for leaf in program.leaves if names[leaf.id].startswith("self.w")]
    if not modules and not held:
        return
    # Freeze the parameters unless gradients are compared. Autograd forbids some in-place writes,
    # and a user may run this source outside `no_grad`.
    frozen = not program.has_gradients
    yield "def __init__(self):"
    yield "    super().__init__()"
    for leaf in held:
        if leaf.role == "parameter":
            yield f"    {names[leaf.id]} = {_weight(leaf, frozen)}"
        else:
            yield f'    self.register_buffer("{names[leaf.id][5:]}", {_weight(leaf, frozen)})'
    for call, module in modules:
        yield f"    {names[~call.id]} = {module.construction(call, leaves)}"
        for key, ref in module.state(call.arguments).items():
            place = f"{names[~call.id]}.{key.replace('__', '.')}"
            first = place == names[ref.id]
            yield f"    {place} = {_weight(leaves[ref.id], frozen) if first else names[ref.id]}"
    if modules:
        yield "    self.eval()"
    for call, _ in modules:
        if call.arguments.get("training"):
            yield f"    {names[~call.id]}.train()"


def _weight(leaf: Leaf, frozen: bool) -> str:
    text = literals.tensor(leaf)
    if leaf.role != "parameter":
        return text
    return f"nn.Parameter({text}, requires_grad=False)" if frozen else f"nn.Parameter({text})"


def _forward(program: Program, names: Mapping[int, str]) -> Iterator[str]:
    yield f"def forward({', '.join(['self', *_parameters(program, names)])}):"
    lines = [line for _, line in _statements(program, names)]
    write = literals.argument if program.tupled else literals.items
    result = write(program.outputs, partial(_name, names))
    yield from (f"    {line}" for line in returning(lines, result))


def _statements(program: Program, names: Mapping[int, str]) -> Iterator[tuple[Call, str]]:
    """Yield the lines of `forward` before its `return`, each with the call that it makes."""
    name = partial(_name, names)
    scope = Scope({call.id: call for call in program.calls}, name, names.__getitem__)
    for call in top_level(program):
        lines = scope.statements(call) if call.id in names else [spelling_of(call).text(call, name)]
        yield from ((call, line) for line in lines)


def _name(names: Mapping[int, str], ref: Ref) -> str:
    return literals.subscripted(names[ref.id], ref)


def _get_inputs(program: Program, names: Mapping[int, str]) -> Iterator[str]:
    yield f"def get_inputs({'extra=0' if program.has_later_calls else ''}):"
    storages = Counter(leaf.storage for leaf in program.inputs)
    shared = {s: f"base{i}" for i, s in enumerate(s for s, n in storages.items() if n > 1)}
    for storage, base in shared.items():
        yield f"    {base} = {literals.storage(storage, (storage.size,))}"
    for leaf in program.inputs:
        text = literals.tensor(leaf, shared.get(leaf.storage))
        for dim in leaf.dynamic:
            size = leaf.shape[dim]
            text += f".index_select({dim}, torch.arange({size} + extra) % {size})"
        if leaf.requires_grad and not leaf.later:
            text += ".requires_grad_()"
        yield f"    {names[leaf.id]} = {text}"
        if leaf.format is not None:
            yield f"    {names[leaf.id]}.storage_format = {leaf.format}"
    yield from (f"    {line}" for line in later.changes(program, names.__getitem__))
    for leaf in program.inputs:
        if leaf.requires_grad and leaf.later:
            yield f"    {names[leaf.id]}.requires_grad_()"
    for number in program.numbers:
        yield f"    {names[number.id]} = {later.number(number)}"
    yield f"    return [{', '.join(_parameters(program, names))}]"
