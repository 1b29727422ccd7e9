"""The TVM backends, judged by the real oracle."""

import io
import pickle
import sys
import textwrap
from dataclasses import replace
from types import ModuleType, SimpleNamespace

import pytest
import torch
import tvm

from fuzzer.backends.adapter import adapter_of
from fuzzer.backends.base import UnavailableError
from fuzzer.backends.registry import configure, load
from fuzzer.backends.tvm.relax.operators import OPERATORS
from fuzzer.observation.observe import BackendError, observe
from fuzzer.oracle.reference import Reference
from fuzzer.sandbox import sites
from fuzzer.subject import Subject
from fuzzer.tracing import tracing
from tests.written import run_once

pytestmark = pytest.mark.slow

on_tvm_0_27 = pytest.mark.skipif(
    not tvm.__version__.startswith("0.27."), reason="expects a bug or a limit of TVM 0.27"
)

MODEL = """
import torch
import torch.nn.functional as F
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(3))
        self.b = nn.Buffer(torch.randn(3))
        self.norm = nn.BatchNorm2d(2)
        self.linear = nn.Linear(3, 4)

    def forward(self, {parameters}):
{body}

def get_inputs(extra=0):
    x = torch.randn(2 + extra, 3)
    return [{inputs}]
"""


def subject(body, parameters="x", inputs="x", sizes=()):
    body = textwrap.indent(body, " " * 8)
    source = MODEL.format(body=body, parameters=parameters, inputs=inputs)
    return Subject(f"{source}\nEXTRA_SIZES = {sizes}\n" if sizes else source)


def judge(case, backend):
    try:
        observation = observe(case, backend)
    except BackendError as error:
        return "unsupported" if backend.refuses(error.__cause__) else "error"
    verdict = Reference(case).judge(observation, backend.traits)
    return verdict.kind or verdict.outcome


def importer_stage(backend):
    stage = backend.stages[-2]
    return replace(backend, compile=stage.compile, settings={})


MANY = [f"x{i}" for i in range(150)]
AWKWARD = {
    "no inputs": subject("return self.w * 2", "", ""),
    "unused and returned inputs": subject("return y, -y, y", "x, y", "x, x + 1"),
    "0-d, empty, bfloat16 and bool": subject(
        "return -a, -b, c + c, d & d",
        "a, b, c, d",
        "x[0, 0], x[:, :0], x.bfloat16(), x > 0",
    ),
    "strided, expanded and aliased": subject(
        "return a - b, c + d, -e", "a, b, c, d, e", "x, x, x.t()[1:], x[1, 1].expand(2), x[:1].t()"
    ),
    "a written input": subject("return x.tril_() + 1"),
    "an input that requires a gradient": subject("return -x", inputs="x.requires_grad_()"),
    "weights, in training mode": subject(
        "return self.linear(self.norm(x) * self.w + self.b), self.w, self.b",
        inputs="torch.randn(2, 2, 2, 3)",
    ),
    "nested outputs": subject("return x.chunk(2), [-x, (x,)], None"),
}
IMPORTERS = ["tvm-fx", "tvm-export"]
ALL = [*IMPORTERS, "tvm-roundtrip", "tvm-roundtrip,importer=export"]


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("case", AWKWARD)
def test_no_failure_comes_from_how_tvm_is_called(case, name):
    assert judge(AWKWARD[case], load(name)) == "pass"


@pytest.mark.parametrize("name", ALL)
def test_weights_as_parameters(name):
    backend = load(f"{name},weights=parameters")
    assert judge(AWKWARD["weights, in training mode"], backend) == "pass"


@pytest.mark.parametrize("name", IMPORTERS)
def test_as_many_inputs_as_a_pack_has(name):
    names = ", ".join(MANY)
    assert judge(subject(f"return {names}", names, "*torch.randn(150, 2)"), load(name)) == "pass"


@pytest.mark.parametrize("name", ["tvm-fx", "tvm-roundtrip"])
@pytest.mark.parametrize("outputs", ["x.shape", "x.size(), x.size(1), -x"])
def test_sizes_as_outputs(outputs, name):
    assert judge(subject(f"return {outputs}"), load(name)) == "pass"


@pytest.mark.parametrize("name", [*IMPORTERS, "tvm-fx,weights=parameters"])
def test_dynamic_shapes_compile_once(name, monkeypatch):
    builds, compile_ = [], tvm.compile
    monkeypatch.setattr(tvm, "compile", lambda *a, **k: builds.append(a) or compile_(*a, **k))
    case = subject("return self.linear(x + y).sum(0), -z", "x, y, z", "x, -x, x.t()", (0, 1, 4))
    assert judge(case, load(name)) == "pass"
    assert judge(case, importer_stage(load(name))) == "pass"
    assert len(builds) == 1


LOST_IN_CAPTURE = {
    "+= through a view": ("tvm-fx", subject("y = x.view(-1)\ny += 1\nreturn x")),
    "a write to a folded constant": (
        "tvm-roundtrip",
        subject("y = torch.zeros(2, 3)\ny.copy_(x)\nreturn y * 2"),
    ),
    "a reshape that copies only strided inputs": (
        "tvm-export",
        subject("x.reshape(-1).fill_(7)\nreturn x", inputs="x.t()"),
    ),
    "an export that holds for one size": (
        "tvm-export",
        subject("return -x if len(x) > 4 else x + 1", sizes=(0, 1, 4)),
    ),
    "an input that is no tensor": ("tvm-export", subject("return x * n", "x, n", "x, 2")),
}


@pytest.mark.parametrize("case", LOST_IN_CAPTURE)
def test_what_is_lost_before_tvm_sees_it_is_refused(case):
    name, lost = LOST_IN_CAPTURE[case]
    assert judge(lost, load(name)) == "unsupported"


@on_tvm_0_27
@pytest.mark.parametrize(
    ("name", "body", "expected"),
    [
        ("tvm-fx", "return torch.lgamma(x)", "unsupported"),
        ("tvm-fx", "return x.lgamma()", "unsupported"),
        ("tvm-export", "return x.topk(1, sorted=False)[0]", "unsupported"),
        ("tvm-export", "return torch.layer_norm(x.double(), x.shape)", "unsupported"),
        ("tvm-fx", "x[0] = 1\nreturn x", "unsupported"),
        ("tvm-fx", "return x if x.sum() > 0 else -x", "unsupported"),
        ("tvm-fx", "return torch.zeros(len(x))", "unsupported"),
        (
            "tvm-fx",
            "return F.interpolate(x[None, None], 4, None, 'bilinear', antialias=True)",
            "unsupported",
        ),
        (
            "tvm-fx",
            "return F.scaled_dot_product_attention(x[None], x[None], x[None])",
            "unsupported",
        ),
        ("tvm-export", "return x if x.sum() > 0 else -x", "unsupported"),
        ("tvm-export", "return x.size()", "unsupported"),
        ("tvm-fx", "return torch.argsort(x < 0)", "unsupported"),
        ("tvm-fx", "return F.scaled_dot_product_attention(x, x, x, x[:, :2] < 9)", "unsupported"),
        ("tvm-export", "return x.bfloat16().isnan()", "unsupported"),
        ("tvm-fx", "return x.max()", "error"),
        ("tvm-fx", "return x + torch.ones(3, dtype=torch.bfloat16)", "error"),
        ("tvm-export", "return x // 2", "error"),
    ],
)
def test_a_stated_limit_is_a_refusal_and_a_tripped_check_is_an_error(name, body, expected):
    assert judge(subject(body), load(name)) == expected


@on_tvm_0_27
@pytest.mark.parametrize(
    ("name", "body", "compiled", "imported"),
    [
        ("tvm-export", "return torch.add(x, x, alpha=3)", "value", "value"),
        ("tvm-fx", "return x[1]", "shape", "shape"),
        ("tvm-export", "return (x - 9).sqrt().clamp(0, 1)", "nonfinite", "pass"),
        ("tvm-fx", "return F.pixel_shuffle(x.repeat(4, 1, 1), 2)", "error", "pass"),
    ],
)
def test_the_importer_stage_separates_the_importer_from_the_compiler(
    name, body, compiled, imported
):
    backend = load(name)
    assert judge(subject(body), backend) == compiled
    assert judge(subject(body), importer_stage(backend)) == imported


def test_the_importer_stage_says_unknown_where_the_generator_lacks_an_operator(monkeypatch):
    monkeypatch.delitem(OPERATORS, "negative")
    with pytest.raises(BackendError) as raised:
        observe(subject("return -x"), importer_stage(load("tvm-export")))
    assert isinstance(raised.value.__cause__, NotImplementedError)
    assert "relax.negative" in str(raised.value.__cause__)


def test_the_round_trip_stands_in_for_the_same_import():
    assert load("tvm-roundtrip").stands_in_for == "tvm-fx"
    backend = load("tvm-roundtrip,importer=export,weights=parameters")
    assert backend.stands_in_for == load("tvm-export,weights=parameters").name


@pytest.mark.parametrize("name", IMPORTERS)
def test_the_printed_function_stands_alone(name):
    backend = load(name)
    adapter = adapter_of(backend)
    printed = {}
    exec(adapter.source, printed)
    alone = replace(backend, compile=printed["compile_model"])
    assert judge(subject("return self.linear(x)"), alone) == "pass"
    assert judge(subject("return self.linear(x)", sizes=(0, 3)), alone) == "pass"
    assert "fuzzer" not in adapter.source


@on_tvm_0_27
@pytest.mark.parametrize("name", ["tvm-msc", "tvm-msc,route=relay"])
def test_msc_says_why_it_is_unavailable(name):
    with pytest.raises(UnavailableError, match=r"has no MSC: .*USE_MSC"):
        load(name)


def test_msc_refuses_an_operator_that_it_cannot_write():
    """The message was recorded on TVM 0.19.0."""
    message = "Check failed: (it != ops_map->end()) is false: Unsupported torch op(full_like)"
    assert configure("tvm-msc").refuses(tvm.error.InternalError(message))
    assert not configure("tvm-msc").refuses(tvm.error.InternalError("Check failed: (i < n)"))


def test_msc_can_load_the_weights_that_it_has_saved(monkeypatch):
    """The stand-in pickles the three globals that `torch.load` rejected on TVM 0.19.0."""

    def to_torch(graph, weights):
        torch.save(weights, file := io.BytesIO())
        loaded = torch.load(io.BytesIO(file.getvalue()))
        (generated := torch.nn.PReLU()).load_state_dict({str(k): v for k, v in loaded.items()})
        return generated

    def from_torch(model, types):
        name = sys.modules["tvm.runtime.container"].String("weight")
        name.handle = sys.modules["tvm.runtime.object"].Object()
        return SimpleNamespace(get_inputs=lambda: types), {name: model.weight.detach()}

    for name, source in {
        "runtime.container": "class String(str): pass",
        "runtime.object": "def _new_object(cls): return cls()\n"
        "class Object:\n def __reduce__(self): return _new_object, (Object,)",
        "contrib.msc.framework.torch.codegen": "",
        "contrib.msc.framework.torch.frontend.translate": "",
    }.items():
        monkeypatch.setitem(sys.modules, f"tvm.{name}", module := ModuleType(f"tvm.{name}"))
        exec(source, vars(module))
        module.to_torch, module.from_torch = to_torch, from_torch
    model = torch.nn.PReLU(init=0.5)
    with pytest.raises(pickle.UnpicklingError, match=r"tvm\.runtime\.container\.String"):
        to_torch(*from_torch(model, []))
    assert run_once(configure("tvm-msc"), model, [torch.tensor([-2.0])]).tolist() == [-1.0]


def test_the_frames_that_tvm_rebuilds_are_named_and_are_not_traced():
    """An error that passes through C++ comes back with a new frame for each that it has left."""

    def legalise():
        tvm.topi.max(tvm.te.placeholder((2,), "bool"))

    with tracing(("tvm/topi/",)) as execution, pytest.raises(Exception, match="bool") as caught:
        tvm.runtime.convert(legalise)()
    assert "max" in {function.name for function in execution}
    names = [frame.function for frame in sites.frames(caught.value)]
    assert names[0].endswith("::min_value") and names[1] == "max"
    assert "<module>" not in [*names, *(function.name for function in execution)]


def test_a_native_error_of_an_old_tvm_has_a_site_of_its_own():
    """TVM 0.19.0 raises every native error from one Python function."""
    source = "def raise_last_ffi_error(message): raise RuntimeError(message)"
    exec(compile(source, "/opt/python/tvm/_ffi/base.py", "exec"), old := {"__spec__": True})

    def site(message):
        with pytest.raises(RuntimeError) as caught:
            old["raise_last_ffi_error"](message)
        return sites.site(caught.value)

    first, second = site("Check failed: axis out of range"), site("Cannot find the weight")
    assert first != second and "raise_last_ffi_error" not in first
