import pytest

from fuzzer.capture.diagnosis import Diagnosis
from fuzzer.case import read_case
from fuzzer.jobs import Known, Target
from fuzzer.run.runner import Runner
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Outcome
from tests.written import PLANTED

pytestmark = pytest.mark.slow

MODEL = """
import torch
import torch.nn.functional as F
from torch import nn

class Part(nn.Module):
    def forward(self, x):
        return {body}

class Model(nn.Sequential):
    def __init__(self):
        super().__init__({layers})
        self.eval()

def get_inputs(extra=0):
    return [{input}]
"""

BACKEND = """
import torch

class Buggy(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func is torch.nn.functional.multi_head_attention_forward:
            return result[0] * 2, result[1]
        return result + 1 if func is torch.Tensor.size and args[1:] == (1,) else result

def run(model, inputs):
    with Buggy():
        return model(*inputs)
"""

BOTH = f"""
from fuzzer.backends.loader import load_module

planted = load_module({str(PLANTED)!r})

def run(model, inputs):
    return planted.ten(lambda *inputs: planted.refuses_cos(model, inputs), inputs)
"""


def model(layers, body="x", input="torch.randn(3, 8)", more=""):
    return Subject(MODEL.format(layers=layers, body=body, input=input) + more)


def diagnosis_of(runner, subject, watch=lambda program, submodule: None):
    verdict = runner.judge(subject)
    assert verdict.outcome is Outcome.FAIL
    known = []
    diagnosis = Diagnosis(runner, subject, lambda: tuple(known), watch)

    def bugs():
        """Store each finding, as `check` does, and yield a bug only when it is first met."""
        for bug in diagnosis.bugs(verdict):
            if bug.finding:
                known.append(Known(len(known) + 1, bug.finding.trigger))
            if not bug.known:
                yield bug

    return diagnosis, bugs()


def diagnosed(runner, subject):
    (bug,) = diagnosis_of(runner, subject)[1]
    return bug


def elements(diagnosis):
    return sum(leaf.storage.size for leaf in read_case(diagnosis.finding.case).program.leaves)


@pytest.fixture(scope="module")
def ten():
    with Runner(Target(f"{PLANTED}:ten")) as runner:
        yield runner


@pytest.fixture(scope="module")
def spelled(tmp_path_factory):
    file = tmp_path_factory.mktemp("backend") / "spelled.py"
    file.write_text(BACKEND)
    with Runner(Target(f"{file}:run")) as runner:
        yield runner


def test_a_bug_among_large_tensors_shrinks_to_a_few_elements(ten):
    layers = "nn.Conv2d(3, 32, 3), nn.Sequential(nn.AvgPool2d(2, divisor_override=3), nn.ReLU())"
    found = diagnosed(ten, model(layers, input="torch.randn(2, 3, 34, 34)"))
    assert (found.submodule, found.cls, found.finding.ops) == ("1.0", "AvgPool2d", ("avg_pool2d",))
    assert elements(found) <= 4


def test_a_bug_across_two_submodules_belongs_to_the_one_that_holds_both(ten):
    halves = "nn.Sequential(nn.Linear(8, 8), nn.Tanh()), nn.Sequential(nn.ReLU(), nn.Linear(8, 8))"
    found = diagnosed(ten, model(f"nn.Linear(8, 8), nn.Sequential({halves})"))
    assert (found.submodule, found.finding.ops) == ("1", ("tanh", "relu"))


def test_an_error_shrinks_past_an_operator_outside_the_catalogue(ten):
    subject = model("nn.Linear(8, 8), Part()", "(torch.special.i0e(x) > 0.5).cumsum(1)")
    diagnosis, (found,) = diagnosis_of(ten, subject)
    assert (found.submodule, found.finding.ops) == ("1", ("cumsum",))
    assert found.finding.verdict.kind is Kind.ERROR
    assert [gap.operator for gap in diagnosis.gaps] == ["torch.special.i0e"]
    assert "left out" in diagnosis.doubt


def test_a_bug_behind_an_error_is_found_in_a_model_too_large_to_run_whole(ten, monkeypatch):
    monkeypatch.setattr("fuzzer.capture.submodules._STRETCH", 100)
    layers = "Part(), *(nn.Linear(8, 8) for _ in range(5)), Part(), nn.Tanh(), nn.ReLU()"
    diagnosis, bugs = diagnosis_of(ten, model(layers, "x - (x > 0).cumsum(1)"))
    assert sorted(bug.finding.ops for bug in bugs) == [("cumsum",), ("tanh", "relu")]
    assert diagnosis.doubt is None


def test_a_rest_that_is_refused_has_not_passed(tmp_path):
    (tmp_path / "mine.py").write_text(BOTH)
    with Runner(Target(f"{tmp_path}/mine.py:run")) as runner:
        diagnosis, bugs = diagnosis_of(runner, model("Part()", "(x > 0).cumsum(1).cos()"))
        assert [bug.finding.ops for bug in bugs] == [("cumsum",)]
    assert "unsupported" in diagnosis.doubt


def test_attention_shrinks_although_its_sizes_must_stay_in_proportion(spelled):
    layer = "nn.TransformerEncoderLayer(64, 4, 32, batch_first=True)"
    found = diagnosed(spelled, model(layer, input="torch.randn(2, 9, 64)"))
    assert (found.submodule, found.finding.nodes) == ("0.self_attn", 1)
    assert elements(found) <= 32


def test_the_submodule_is_named_where_the_capture_loses_the_bug(spelled):
    found = diagnosed(
        spelled, model("nn.Tanh(), nn.Sequential(nn.Tanh(), Part())", "x * x.size(1)")
    )
    assert (found.submodule, found.cls, found.finding) == ("1.1", "Part", None)
    assert "captured program does not fail" in found.problem


def test_a_wrong_gradient_shrinks():
    subject = model("nn.Linear(8, 8), Part()", "x.sin() * 2", "torch.randn(3, 8).requires_grad_()")
    with Runner(Target(f"{PLANTED}:backward,trains=true")) as runner:
        found = diagnosed(runner, subject)
    assert (found.submodule, found.finding.ops) == ("1", ("sin",))
    assert "backward" in found.finding.title


def test_a_bug_at_the_second_size_shrinks():
    input, sizes = "torch.randn(3 + extra, 8)", "EXTRA_SIZES = (0, 2)"
    with Runner(Target(f"{PLANTED}:resized")) as runner:
        found = diagnosed(runner, model("nn.Linear(8, 8), Part()", "x.mean(0) * 2", input, sizes))
    assert (found.submodule, found.finding.ops) == ("1", ("mean",))
    assert read_case(found.finding.case).program.is_dynamic
