"""What every backend must preserve. Each runs from the text that a reproducer would print."""

import os
from dataclasses import replace

import pytest
import torch

from fuzzer.backends import registry
from fuzzer.backends.adapter import adapter_of
from fuzzer.backends.base import UnavailableError
from fuzzer.backends.speedups import applied
from fuzzer.observation.observe import BackendError, observe
from fuzzer.observation.value_sets import value_set
from fuzzer.oracle.reference import Reference
from fuzzer.subject import Subject
from fuzzer.verdict import Outcome

pytestmark = pytest.mark.slow

NEEDS_HARDWARE_OR_A_BUILD = {"cuda", "npu", "xpu", "mps", "nnpack", "onednn-off", "tvm-msc"}
VARIANTS = [
    "executorch,xnnpack=true",
    "torchscript,mode=trace",
    "openvino,source=exported",
    "inductor,device=cuda",
]
SPECS = [*registry.BUILT_IN, *registry.DEVICES, *VARIANTS]


def subject(arguments, body, inputs, init="pass", header=""):
    return Subject(
        f"""
import torch
from torch import nn
{header}
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        {init}

    def forward(self, {arguments}):
        {body}

def get_inputs(extra=0):
    base = torch.randn(4, 4)
    return [{inputs}]
"""
    )


AWKWARD = subject(
    "unused, same, scalar, transposed, strided, expanded, mask, brain",
    "y = self.linear(transposed);"
    "return same, y, y, scalar * scalar, strided + expanded, mask, brain",
    "torch.ones(1), torch.randn(2), torch.randn(()), base.t(), base[1:, ::2],"
    "torch.randn(2).expand(3, 2), torch.randn(3) > 0, torch.randn(2).bfloat16()",
    init="self.linear = nn.Linear(4, 2)",
)
UNSIGNED = subject("x", "return x.reshape(2, 1)", "torch.tensor([1, 200], dtype=torch.uint8)")
SQUARE = subject("x", "return x * x", "base")
EMPTY = subject("x, y", "return x + x, y + y", "torch.ones(0, 2), base")
NO_INPUTS = subject("", "return self.w + self.w", "", init="self.w = nn.Parameter(torch.randn(3))")
NAMES = [f"x{i}" for i in range(150)]
WIDE = subject(", ".join(NAMES), f"return {', '.join(NAMES[::-1])}", "*torch.randn(150, 1)")
MUTATES = subject("x, y", "x.add_(y); return x * y", "base, torch.randn(4)")
WRITES = subject(
    "x, alias, image",
    "x.add_(1); self.steps.add_(1); return alias * self.steps, self.norm(image)",
    "base[1:], base[:3], torch.randn(2, 2, 3, 3)",
    init="self.norm = nn.BatchNorm2d(2); self.steps = nn.Buffer(torch.ones(1))",
)
GRADIENTS = subject(
    "x",
    "return self.linear(x).tanh()",
    "base.t().requires_grad_()",
    init="self.linear = nn.Linear(4, 2)",
)
DYNAMIC = subject(
    "x, y",
    "return x * y",
    "torch.randn(2 + extra, 3), torch.randn(3)",
    header="EXTRA_SIZES = (0, 1, 4)",
)


@pytest.fixture(scope="module", params=SPECS)
def backend(request):
    """A backend that only needs a package may be missing from a checkout, but not from CI."""
    spec = request.param
    try:
        return registry.load(spec)
    except UnavailableError as error:
        name = spec.partition(",")[0]
        may_be_absent = name == "litert" or "CI" not in os.environ  # it has its own environment
        absent = name in registry.BUILT_IN and registry.missing(name) and may_be_absent
        if (
            absent
            or "is not available in torch" in str(error)
            or spec.rpartition("=")[2] in NEEDS_HARDWARE_OR_A_BUILD
        ):
            pytest.skip(str(error))
        raise


def printed(backend):
    adapter = adapter_of(backend)
    exec(adapter.source, namespace := {})
    return replace(backend, compile=namespace[adapter.function])


def assert_passes(subject, backend):
    with applied(backend.speedups):
        observed = observe(subject, backend)
    verdict = Reference(subject).judge(observed, backend.traits)
    assert verdict.outcome is Outcome.PASS, verdict.explanation


def test_takes_awkward_inputs_and_outputs(backend):
    awkward = AWKWARD
    if backend.name == "litert":  # it refuses bfloat16
        awkward = Subject(AWKWARD.source.replace(".bfloat16()", ""))
    assert_passes(awkward, printed(backend))


def test_onnx_returns_an_input_that_it_had_to_copy():
    pytest.importorskip("onnxscript")
    backend = registry.load("onnx,optimize=false")
    assert_passes(subject("x", "return x", "torch.arange(2.0**18)[::2]"), backend)


def test_returns_an_unsigned_result_as_one(backend):
    assert_passes(UNSIGNED, backend)


def test_iree_keeps_float64_only_for_a_model_that_has_it():
    pytest.importorskip("iree.turbine")
    backend = registry.load("iree")
    assert_passes(subject("x", "return x + 1e-10", "base.double()"), backend)
    resize = "return nn.functional.interpolate(x, scale_factor=(0.7, 0.34))"
    assert_passes(subject("x", resize, "torch.randn(1, 2, 9, 5)"), backend)


def test_what_it_has_compiled_takes_other_values(backend):
    first = subject("x, y", "return x * y", "base.t(), torch.ones(4)")
    other = replace(first, values=value_set([torch.randn(4, 4), torch.randn(4)]))
    with applied(backend.speedups):
        (observed,) = observe(first, backend, value_sets=[other.values]).others
    assert Reference(other).judge(observed, backend.traits).outcome is Outcome.PASS
    assert Reference(first).judge(observed, backend.traits).outcome is Outcome.FAIL


def test_takes_a_dict_as_its_last_input_or_refuses(backend):
    try:
        assert_passes(subject("batch", "return -batch['x']", "{'x': base}"), backend)
    except BackendError as error:
        assert backend.name != "onnx" and backend.refuses(error.__cause__), error.log


@pytest.mark.parametrize("name", ["EMPTY", "NO_INPUTS", "WIDE", "MUTATES"])
def test_passes_or_refuses(backend, name):
    try:
        assert_passes(globals()[name], backend)
    except BackendError as error:
        # Only TVM's importers are this narrow.
        assert backend.name.startswith("tvm") and backend.refuses(error.__cause__), error.log


def test_gives_what_its_traits_promise(backend):
    if backend.name in ("export", "aoti"):  # An exported program cannot write to aliased inputs.
        assert_passes(Subject(WRITES.source.replace("base[:3]", "base[:3].clone()")), backend)
    elif backend.traits.writes_back:
        assert_passes(WRITES, backend)
    if backend.traits.trains:
        assert_passes(GRADIENTS, backend)
    if backend.traits.dynamic:
        assert_passes(DYNAMIC, printed(backend))
    for stage in backend.stages[:-1]:
        stopping = replace(backend, compile=stage.compile, settings={})
        assert_passes(DYNAMIC if backend.traits.dynamic else SQUARE, stopping)
    if backend.lowered:
        (tanh,) = backend.lowered(torch.nn.Tanh(), [torch.ones(2)])
        assert tanh.lower().endswith("tanh")
    assert not any(last.compile for last in backend.stages[-1:])
    assert backend.name in SPECS
