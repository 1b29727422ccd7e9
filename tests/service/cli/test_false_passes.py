"""`check` exits 0 only if what was asked for ran, and its results were compared."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.slow

BACKEND = """
import torch

class Bugs(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function is torch.cos and args[0] is getattr(self, "sinh", None):
            return result * 2  # a fusion
        if function is torch.sinh and result.dtype == torch.float16:
            raise RuntimeError("no half kernel")
        if function is torch.sinh and result.dtype == torch.float64:
            self.sinh = result = result + 1
        return result

def run(model, inputs):
    for module in model.modules():
        if type(module).__name__ == "Gain":
            module.forward = torch.clone
    with Bugs():
        result = model(*inputs)
    return getattr(model, "spoil", lambda y: y)(result)
"""
MODEL = """
import torch
from torch import nn

class Gain(nn.Module):
    def forward(self, x):
        return x * 100

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.linear, self.norm = Gain(), nn.Linear(8, 8), nn.LayerNorm(8)

    def forward(self, x):
        return {}

    def spoil(self, y):
        return {}

def get_inputs():
    return [torch.arange(8.0)]
"""
QUANTISED = "torch.quantize_per_tensor({}, 0.1, 0, torch.qint8)"
MODELS = {
    "swapped": ("dict(a=x + 1, b=x * 5)", "dict(b=y['a'], a=y['b'])", "fail"),
    "reordered": ("dict(b=x + 1, a=x * 5)", "dict(sorted(y.items()))", "pass"),
    "moved": ("dict(loss=None, logits=x)", "dict(loss=y['logits'], logits=None)", "fail"),
    "wrapped": ("dict(a=x + 1, b=x * 5)", "[dict(b=y['a'], a=y['b'])]", "fail"),
    "rounded": ("x, 2**53 + 1", "y[0], float(y[1])", "fail"),
    "label": ("x + 1, 'cat'", "y[0], 'dog'", "fail"),
    "quantised": (QUANTISED.format("x"), QUANTISED.format("y.dequantize() / 2"), "fail"),
    "masked": ("torch.cat([x[:1], nn.functional.dropout(x)])", "y", "undefined"),
}
OTHERS = {
    "known": "x.double().neg(), torch.sinh(x.double())",
    "same_line": "[torch.sinh(y) for y in (x.double(), x.half())]",
    "fused": "torch.sinh(x.double()), self.gain(x)",
    "followed": "torch.sinh(x.double()).sin()",
    "beside": "torch.cos(torch.sinh(x.double()))",
    "small": "torch.cat([torch.sinh(x.double() + 14), self.gain(x.double())])",
    "layers": "self.norm(self.linear(x))",
}
KNOWN = "torch.sinh on float64: wrong values"


@pytest.fixture
def check(tmp_path):
    (tmp_path / "mine.py").write_text(BACKEND)
    for name, (result, spoiled, _) in MODELS.items():
        (tmp_path / f"{name}.py").write_text(MODEL.format(result, spoiled))
    for name, result in OTHERS.items():
        (tmp_path / f"{name}.py").write_text(MODEL.format(result, "y"))

    def check(*arguments, backend="mine.py:run", **variables):
        command = [Path(sys.executable).with_name("dissent"), "check", "-b", backend, *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
        )

    return check


def test_keys_labels_and_quantised_tensors_are_compared(check):
    done = check(*(f"{name}.py" for name in MODELS), "--json")
    lines = [*map(json.loads, done.stdout.splitlines())]
    assert [x["verdict"] for x in lines] == [each[2] for each in MODELS.values()], done.stderr
    assert "dropout" in lines[-1]["explanation"]


def test_an_accepted_bug_hides_no_other(check, tmp_path):
    pair = "dict(b=torch.sinh(x.double()), a=torch.sinh(x.double() / 2))"
    (tmp_path / "swapped.py").write_text(MODEL.format(pair, "dict(zip('ab', y.values()))"))
    accepted, hidden = ["known", "followed"], ["fused", "beside", "small", "swapped", "same_line"]
    done = check(
        *(f"{name}.py" for name in accepted + hidden), "--accept", KNOWN, "--junit", "r.xml"
    )
    cases = ElementTree.parse(tmp_path / "r.xml").iter("testcase")
    found = [case.find("skipped") is not None for case in cases]
    assert found == [True] * len(accepted) + [False] * len(hidden), done.stdout + done.stderr
    assert (done.returncode, check("known.py", "--accept", KNOWN).returncode) == (1, 0)


def test_an_id_that_does_not_exist_accepts_nothing(check):
    done = check("known.py", "--accept", "1")
    assert (done.returncode, "no failure 1" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        ("onnx,opset=13", "opset"),
        ("onnx,provider=Azure", "ran 0 of"),
        ("openvino,precision=f16", "f16"),
    ],
)
def test_a_setting_that_did_not_take_effect_is_no_pass(check, backend, words):
    done = check("layers.py", backend=backend, ONEDNN_MAX_CPU_ISA="AVX2")
    assert (done.returncode, words in done.stdout + done.stderr) == (125, True), done


def test_a_report_never_replaces_a_model_or_outlives_an_error(check, tmp_path):
    before = (tmp_path / "known.py").read_text()
    assert check("--junit", "known.py", "label.py").returncode == 2
    assert (tmp_path / "known.py").read_text() == before
    (tmp_path / "r.xml").write_text('<testsuites><testsuite errors="0"/></testsuites>')
    assert check("label.py", "--junit", "r.xml", backend="nope.py:run").returncode == 2
    assert ElementTree.parse(tmp_path / "r.xml").find(".//error") is not None


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["label.py", "--db", "a", "--db", "b"], "--db is given 2 times"), (["hf:empty"], "config")],
)
def test_bad_input_gets_one_line(check, tmp_path, arguments, words):
    (tmp_path / "empty").mkdir()
    done = check(*arguments)
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (2, True, False)
