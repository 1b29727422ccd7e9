"""The part of a standalone script that runs eager and the backend."""

from collections.abc import Iterator

from fuzzer.oracle.values import leaves, outline
from fuzzer.reproducer.adapter import Adapter, standalone_source
from fuzzer.reproducer.requirements import Requirements
from fuzzer.run.observation import gradients
from fuzzer.verdict import Kind, Verdict


def definitions(required: Requirements, adapter: Adapter) -> Iterator[str]:
    """The backend, and `results(call)`, which gives a tensor for each row."""
    yield (required.dynamic and adapter.dynamic_source) or adapter.source
    if required.mappings:
        yield standalone_source(leaves)
    if required.structure:
        yield standalone_source(outline)
    if "gradient" in required.roles:
        yield standalone_source(gradients)
    if required.seeds:
        imports = (
            "import random\nimport numpy as np\n" if "random.seed(0)" in required.seeds else ""
        )
        body = "".join(f"    {seed}\n" for seed in required.seeds)
        yield f"{imports}def seeded(make, *args):\n{body}    return make(*args)"
    yield "\n".join(_results(required))


def runs(
    required: Requirements,
    adapter: Adapter,
    verdict: Verdict,
    timeout: float,
    memory: int,
    profiled: bool,
) -> Iterator[str]:
    """Statements that set `expected` and `actual`, or exit."""
    call, runaway = _call(adapter, required.dynamic), verdict.kind in (Kind.CRASH, Kind.TIMEOUT)
    yield "import sys\nimport traceback\nimport torch"
    if runaway:
        yield "import faulthandler\nimport resource"
        yield f"resource.setrlimit(resource.RLIMIT_DATA, ({memory}, {memory}))"
    if required.structure:
        yield "structures = []"
    yield "try:"
    if "device" in adapter.settings:
        ones = "[[torch.ones(2)], [torch.ones(3)]]" if required.dynamic else "[torch.ones(2)]"
        yield f"    on_device = {call}"
        yield f"    on_device(torch.nn.ReLU(), {ones})  # is the device there?"
        call = "on_device"
    if required.dynamic:
        yield "    expected = results(lambda model, sets: [model(*inputs) for inputs in sets])"
    else:
        yield "    expected = results(lambda model, inputs: model(*inputs))"
    if runaway:
        yield f"    faulthandler.dump_traceback_later({timeout:g}, exit=True)"
    if profiled:
        yield "    with torch.profiler.profile() as profile:"
    yield f"    {'    ' * profiled}actual = results({call})"
    yield "except Exception as error:  # 1 is the bug; 125 means that it cannot be tested here"
    yield "    traceback.print_exc()"
    # These say that the backend is missing or declines, unless one of them is the bug itself.
    excuses = [name for name in ("ImportError", "NotImplementedError") if name not in verdict.log]
    declines = f" or isinstance(error, {' | '.join(excuses)})" if excuses else ""
    yield f'    sys.exit(125 if "expected" not in dir(){declines} else 1)'


def _call(adapter: Adapter, dynamic: bool) -> str:
    """An expression for the backend as a function of the model and its inputs."""
    settings = "".join(f", {name}={value!r}" for name, value in adapter.settings.items())
    if dynamic and not adapter.dynamic_function:
        return f"lambda model, sets: [{adapter.function}(model, x{settings}) for x in sets]"
    function = (dynamic and adapter.dynamic_function) or adapter.function
    return f"lambda model, inputs: {function}(model, inputs{settings})" if settings else function


def _results(required: Requirements) -> Iterator[str]:
    def made(function: str, *args: str) -> str:
        if required.seeds:
            return f"seeded({', '.join([function, *args])})"
        return f"{function}({', '.join(args)})"

    flat = "leaves" if required.mappings else "torch.utils._pytree.tree_leaves"
    model, inputs = (
        made("Model"),
        required.listing.format(made("get_inputs", *["n"] * required.dynamic)),
    )
    if required.dynamic:
        inputs = f"[{inputs} for n in EXTRA_SIZES]"
    if required.text:
        yield "import numpy as np"
    if required.learnable and "gradient" not in required.roles:
        yield "@torch.no_grad()"
    yield "def results(call):"
    if required.roles == {"output"} and not (required.numbers or required.structure):
        yield f"    return [torch.as_tensor(y).cpu() for y in {flat}(call({model}, {inputs}))]"
    else:
        yield f"    model, inputs = {model}, {inputs}"
        yield from (f"    {line}" for line in _gathering(required, flat))


def _gathering(required: Requirements, flat: str) -> Iterator[str]:
    def tensors(name: str) -> str:
        if required.nested:
            return f"filter(torch.is_tensor, {flat}({name}))"
        return f"{flat}({name})" if required.dynamic and name == "inputs" else name

    if required.structure or "gradient" in required.roles:
        yield "outputs = call(model, inputs)"
        yield f"found = {flat}(outputs)"
    else:
        yield f"found = {flat}(call(model, inputs))"
    if required.structure:
        kind = "repr(y) if isinstance(y, str) else type(y).__name__"
        yield f'types = ["Tensor" if torch.is_tensor(y) else {kind} for y in found]'
        yield "structures.append((outline(outputs), types))"
    if required.text:
        yield "numeric = torch.Tensor | np.ndarray | np.generic | torch.Size | int | float"
        yield "found = [y for y in found if isinstance(y, numeric)]"
    if required.empty_size:
        yield "found = [y for y in found if torch.as_tensor(y).shape != (0,)]"
    if "input" in required.roles:
        yield f"found += {tensors('inputs')}"
    if "buffer" in required.roles:
        yield "found += dict(model.named_buffers(remove_duplicate=False)).values()"
    if "gradient" in required.roles:
        given, returned, indent = "inputs", "outputs", ""
        if required.dynamic:
            yield "for given, returned in zip(inputs, outputs):"
            given, returned, indent = "given", "returned", "    "
        listed = f"{flat}({given})" if required.nested else given
        sources = "".join(f"{listed}[{i}], " for i in required.learned)
        yield f"{indent}sources = [{sources}*(w for w in model.parameters() if w.requires_grad)]"
        yield f"{indent}found += gradients({flat}({returned}), sources)"
    copies = "[torch.as_tensor(y).detach().cpu() for y in found]"
    if numbers := [i for i, row in enumerate(required.rows) if not row.expected.is_tensor]:
        yield f"found = {copies}"
        yield f"for i in {numbers}:  # Python numbers may come back joined, and in any dtype"
        yield "    found[i : i + 1] = found[i].double().flatten()"
        yield "return found"
    else:
        yield f"return {copies}"
