"""What a backend declines is told from what it gets wrong, on the errors that it really raises."""

import pytest
import torch

from fuzzer.backends import device, dynamo, registry
from fuzzer.backends.base import UnavailableError
from fuzzer.backends.builtin import inductor
from fuzzer.backends.refusals import Refusal, Refusals
from fuzzer.observation.observe import BackendError, observe
from fuzzer.sandbox import sites
from fuzzer.subject import Subject

BRANCH = "return x + 1 if x.sum() > 0 else x"
TRACES = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no tracer")
STATEFUL = "return x + self.steps.add_(1)"


def raised(spec, body):
    try:
        backend = registry.load(spec)
    except UnavailableError as error:
        pytest.skip(str(error))
    source = f"""
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = torch.nn.Buffer(torch.ones(1))

    def forward(self, x):
        {body}

def get_inputs():
    return [torch.ones(2, 2)]
"""
    with pytest.raises(BackendError) as caught:
        observe(Subject(source), backend)
    return backend, caught.value.__cause__


@pytest.mark.parametrize(
    ("spec", "body"),
    [
        ("aot-eager", BRANCH),
        ("aot-eager", "return x.unflatten(0, (x.long().sum().item() // 2, -1))"),
        ("aot-eager", "x[1:].as_strided((1,), (1,)).add_(1); return x"),
        ("aot-eager", "x.unfold(0, 2, 1).add_(1); return x"),
        ("inductor", "torch._dynamo.graph_break(); return x + 1"),
        ("export", BRANCH),
        ("onnx", BRANCH),
        ("onnx", "return x.half().scatter_add(0, x.long(), x.half())"),
        ("onnx", "return torch.special.bessel_j0(x)"),
        ("onnx-legacy", "return torch.special.bessel_j0(x)"),
        ("onnx-legacy", "return torch.where(x > 0, x.short(), x.short())"),
        ("onnx-legacy", "return x.bfloat16().tan()"),
        ("onnx-legacy", STATEFUL),
        ("openvino", "return torch.special.bessel_j0(x)"),
        ("openvino", "return x, x.dim()"),
        pytest.param("openvino", STATEFUL, marks=TRACES),
        pytest.param("openvino", "return torch.le(x, x, out=x.bool())", marks=TRACES),
        ("openvino", "return torch.nn.functional.avg_pool2d(x[None], 2, divisor_override=3)"),
        ("torchscript", "return (lambda: x)()"),
        ("torchscript", "return x.topk(1, largest=None)"),
        ("torchscript,mode=trace", "return x, x.dim()"),
        ("executorch", "return torch.special.bessel_j0(x)"),
        ("executorch", "return x.sort()[0]"),
        ("executorch", "return torch.conv3d(x[None, None, None], x[None, None, None])"),
        ("iree", "return x.double().erf()"),
        ("iree", "return x.double().sin()"),
        ("iree", "return torch.special.bessel_j0(x)"),
        ("iree", "return x.sum().item()"),
        ("litert", "return torch.special.bessel_j0(x)"),
        ("litert", "return x.double().sin()"),
        ("litert", "return x.short().sort()[0]"),
        ("litert", "return x, x.dim()"),
        ("litert", "return x.nonzero()"),
        ("litert", "return x.scatter_add(0, x.long(), x)"),
        ("litert", "return x.index_put((x > 0,), x.flatten())"),
        ("lazy", "return torch.special.bessel_j0(x)"),
    ],
)
def test_declines(spec, body):
    backend, error = raised(spec, body)
    assert backend.refuses(error), repr(error)


def test_an_invalid_graph_is_a_bug():
    backend, error = raised("onnx-legacy", "return x.long().tan()")
    assert "INVALID_GRAPH" in str(error) and not backend.refuses(error)


def test_an_exception_inside_an_openvino_converter_is_a_bug():
    if not pytest.importorskip("openvino").__version__.startswith("2026.5"):
        pytest.skip("expects bugs of OpenVINO 2026.5")
    found = set()
    for body in ("return torch.all(x, None, keepdim=True)", "return x.long().isnan()"):
        backend, error = raised("openvino", body)
        assert type(error).__name__ == "OpConversionFailure" and not backend.refuses(error)
        found.add(sites.site(error))
    assert len(found) == 2
    assert sites.explanation(error).endswith("must be a floating point number.")


def test_an_error_of_an_executorch_kernel_names_its_check():
    body = "return torch.nn.functional.fold(x.new_ones(1, 16, 1), 2, 4, padding=1)"
    backend, error = raised("executorch", body)
    assert not backend.refuses(error) and "Check failed" in sites.site(error)
    assert sites.frames(error)[0].file == "kernel_ops_util.cpp"


def test_an_error_of_iree_names_its_pass():
    backend, error = raised("iree", "return x.byte() ** 2.0")
    assert not backend.refuses(error)
    assert str(sites.frames(error)[0]) == "mlir:0 ConvertTorchToLinalg"


def test_a_model_that_turns_the_compiler_off_is_refused():
    with torch.compiler.set_stance("force_eager"):
        backend, error = raised("aot-eager", "return x + 1")
    assert backend.refuses(error) and "compiled nothing" in str(error)


def test_a_compiler_that_raises_has_a_bug():
    def compiler(graph, inputs):
        raise TypeError("unsupported operand")

    x = torch.ones(1)
    with pytest.raises(Exception, match="unsupported operand") as caught:
        dynamo.compile_model(torch.nn.Sequential(torch.nn.ReLU()), [[x]], backend=compiler)([x])
    assert not Refusals(inductor.REFUSALS + device.LACKS)(caught.value)


@pytest.mark.parametrize(
    ("message", "declines"),
    [
        ("\"addmm_cuda\" not implemented for 'Long'", True),
        ("MPS does not support cumsum op with int64 input", True),
        ("... but CPU fallback is disabled by TORCH_NPU_FALLBACK_CPU_DISABLE=1.", True),
        ("CUDA error: an illegal memory access was encountered", False),
        ("CUDA error: invalid configuration argument", False),
        ("Expected all tensors to be on the same device", False),
    ],
)
def test_a_devices_wording(message, declines):
    assert Refusals(device.REFUSALS)(RuntimeError(message)) == declines


def test_a_refusal_is_found_under_what_wraps_it_and_only_at_its_site():
    with pytest.raises(RuntimeError) as caught:
        try:
            {}["key"]
        except KeyError as error:
            raise RuntimeError from error
    assert Refusals((Refusal("LookupError", site="test_refusals.py:test_a"),))(caught.value)
    assert not Refusals((Refusal("LookupError", site="elsewhere.py"),))(caught.value)
