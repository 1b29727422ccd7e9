"""The part of a standalone script that collects what is to be compared of a run."""

from collections.abc import Iterator

from fuzzer.backends.adapter import standalone_source
from fuzzer.observation.observe import gradients
from fuzzer.observation.values import leaves, outline
from fuzzer.reproducer import harness
from fuzzer.reproducer.requirements import Requirements
from fuzzer.verdict import Place

TREE_LEAVES = "from torch.utils._pytree import tree_leaves"


def collecting(required: Requirements) -> Iterator[str]:
    """Yield the definition of `results(model, inputs, outputs)`, after those that it needs.

    It returns a value for each row, then for each pair that may share memory, and last the
    structure of the outputs, if that is compared.
    """
    has_mappings = "{" in required.outline
    if required.structure:
        yield standalone_source(outline)
    if has_mappings:
        yield standalone_source(leaves)
    if "gradient" in required.roles:
        yield standalone_source(gradients)
    if required.aliases:
        yield standalone_source(harness.shares_memory)
    if required.seeds:
        imports = "import random\nimport numpy as np\n" * ("random.seed(0)" in required.seeds)
        body = "".join(f"    {seed}\n" for seed in required.seeds)
        yield f"{imports}def seeded(make, *args):\n{body}    return make(*args)"
    lines = [] if has_mappings else [TREE_LEAVES]
    lines += ["import numpy as np"] * required.text
    statements = _collecting(required, "leaves" if has_mappings else "tree_leaves")
    yield "\n".join(
        [*lines, "def results(model, inputs, outputs):", *(f"    {line}" for line in statements)]
    )


def _collecting(required: Requirements, flat: str) -> Iterator[str]:
    yield f"found = {flat}(outputs)"
    if required.structure:
        yield "types = [repr(y) if isinstance(y, str) else type(y).__name__ for y in found]"
        yield 'types = ["Tensor" if torch.is_tensor(y) else t for y, t in zip(found, types)]'
    if required.text:
        yield "numeric = torch.Tensor | np.ndarray | np.generic | torch.Size | int | float"
        yield "found = [y for y in found if isinstance(y, numeric)]"
    if required.empty_size:
        yield "found = [y for y in found if torch.as_tensor(y).shape != (0,)]"
    if "input" in required.roles:
        is_plain = not (required.nested or required.numbers or required.dynamic)
        yield "found += inputs" if is_plain else f"found += filter(torch.is_tensor, {flat}(inputs))"
    if "buffer" in required.roles:
        yield "found += dict(model.named_buffers(remove_duplicate=False)).values()"
    if "gradient" in required.roles:
        yield from _gradients(required, flat)
    for alias in required.aliases:
        assert alias.partner
        pair = (_tensor(place, required.dynamic, flat) for place in (alias.place, alias.partner))
        yield f"found.append(shares_memory({', '.join(pair)}))"
    if required.structure:
        yield 'found.append(f"{outline(outputs)} of {types}")'
    yield "return [y.detach().cpu() if torch.is_tensor(y) else y for y in found]"


def _gradients(required: Requirements, flat: str) -> Iterator[str]:
    given, returned, indent = "inputs", "outputs", ""
    if required.dynamic:
        yield "for given, returned in zip(inputs, outputs):"
        given, returned, indent = "given", "returned", "    "
    listed = f"{flat}({given})" if required.nested else given
    sources = "".join(f"{listed}[{i}], " for i in required.learned)
    yield f"{indent}sources = [{sources}*(w for w in model.parameters() if w.requires_grad)]"
    yield f"{indent}found += gradients({flat}({returned}), sources)"


def _tensor(place: Place, dynamic: bool, flat: str) -> str:
    return f"{flat}({place.role}s{f'[{place.run}]' * dynamic})[{place.key}]"
