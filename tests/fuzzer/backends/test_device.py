"""The device path, on the simulated devices. Each lives in a sandbox, as a process can have one."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from fuzzer.backends.builtin import inductor
from fuzzer.backends.device import move
from fuzzer.jobs import Target
from fuzzer.run.runner import Runner
from fuzzer.sandbox.messages import Watch
from fuzzer.subject import Subject
from fuzzer.verdict import Outcome

DEVICES = Path(__file__).parents[2] / "devices"


def subject(body, setup="pass"):
    return Subject(
        f"""
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        {body}

def get_inputs():
    x = torch.arange(1.0, 7.0).reshape(2, 3).clone()
    {setup}
    return [x]
"""
    )


PLANTED = {
    "aminmax": subject("return torch.aminmax(x, out=(torch.empty(()), torch.empty(())))"),
    "repeat_interleave": subject("return x.repeat_interleave(torch.tensor([1, 2]), 0)"),
    "copy": subject("x[:, 0].copy_(x[:, 1]); return x"),
    "format": subject("return x + 1", "x.storage_format = 29"),
}
NEARBY = {
    "aminmax": subject("return torch.aminmax(x)"),
    "repeat_interleave": subject("return x.repeat_interleave(2, 0)"),
    "copy": subject("x[0].copy_(x[1]); return x"),
    "format": subject("return x + 1", "x.storage_format = 3"),
    "format of too high a rank": subject("return x + 1", "x = x[0] + 1; x.storage_format = 29"),
    "gradient": subject(
        "return x.tanh() @ torch.ones(3)", "x = x.t()[1:].t().repeat(1, 2)[:, :3].requires_grad_()"
    ),
}


@pytest.fixture(scope="module")
def faulty():
    with Runner(Target(f"npu,plugin={DEVICES}/faulty_npu.py")) as runner:
        yield runner


@pytest.fixture(scope="module")
def sound():
    with Runner(Target(f"sim,plugin={DEVICES}/sound.py")) as runner:
        yield runner


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_bug_shows_only_where_it_is_planted(faulty, sound, name):
    assert faulty.judge(PLANTED[name]).kind.is_wrong_result
    assert sound.judge(PLANTED[name]).outcome is Outcome.PASS


@pytest.mark.parametrize("name", NEARBY)
def test_the_faulty_device_is_otherwise_right(faulty, name):
    assert faulty.judge(NEARBY[name]).outcome is Outcome.PASS


def test_a_fallback_to_the_cpu_is_a_refusal(sound):
    verdict = sound.judge(subject("return x.digamma()"))
    assert verdict.outcome is Outcome.UNSUPPORTED and "fall back" in verdict.explanation


def test_the_profilers_labels_are_among_the_kernels(sound):
    def kernels(subject):
        return sound.run(subject, watch=Watch(kernels=True)).seen.kernels

    assert {"view_copy", "aten::copy_"} <= set(kernels(PLANTED["copy"]))
    assert "view_copy" not in kernels(NEARBY["copy"])


def test_the_environment_names_the_device(faulty, sound):
    assert faulty.build.environment["device"] == "simulated on the CPU"
    assert "float64" in faulty.traits.limits and not sound.traits.limits
    assert 29 in faulty.traits.formats and not sound.traits.formats


def test_moving_keeps_layouts_aliases_and_gradients():
    base, whole = torch.randn(4, 4), torch.randn(3, requires_grad=True)
    before = [base[1:, ::2], base.t(), whole, whole, torch.ones(1).expand(3)]
    model = torch.nn.Linear(1, 1)
    model.table = torch.ones(1)
    inputs = [*before, 2, [base]]
    move(model, inputs, "meta")

    def layout(x):
        return x.shape, x.stride(), x.storage_offset(), x.requires_grad, x.is_leaf

    assert list(map(layout, inputs[:5])) == list(map(layout, before))
    assert all(x.is_meta for x in [*inputs[:5], inputs[6][0], model.weight, model.table])
    assert inputs[0].untyped_storage() is inputs[1].untyped_storage()
    assert inputs[2] is inputs[3] and inputs[5] == 2


def test_a_compiler_runs_under_the_device_too():
    class Model(torch.nn.Module):
        def forward(self, x):
            return x.add_(torch.ones(2))

    inputs = [torch.zeros(2, 2)[:, 0]]
    assert inductor.compile_on(Model(), [inputs], "cpu", backend="aot_eager")(inputs).tolist() == [
        1,
        1,
    ]
    assert inputs[0].tolist() == [1, 1]


def test_a_compiler_on_an_npu_runs_without_hf32(monkeypatch):
    npu = SimpleNamespace(conv=SimpleNamespace(), matmul=SimpleNamespace())
    monkeypatch.setattr(torch, "get_device_module", lambda device: npu)
    with pytest.raises(RuntimeError, match="npu"):  # there is no such device to move to
        inductor.compile_on(torch.nn.Identity(), [[torch.ones(1)]], "npu")([torch.ones(1)])
    assert (npu.conv.allow_hf32, npu.matmul.allow_hf32) == (False, False)
