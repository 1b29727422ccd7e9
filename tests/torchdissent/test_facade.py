import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import Phase, given, settings

import torchdissent
from tests import planted


def test_importing_it_loads_no_torch():
    code = "import sys, torchdissent; assert 'torch' not in sys.modules; torchdissent.programs"
    subprocess.run([sys.executable, "-P", "-c", code], check=True)


@settings(deadline=None, max_examples=20, derandomize=True, phases=[Phase.generate])
@given(torchdissent.programs(ops=["relu", "linear"], nodes=2))
def test_a_program_gives_its_model_and_inputs(program):
    assert len(program.ops) == 2
    assert program.model()(*program.inputs()) is not None


def test_the_assertion_fails_with_a_script_that_fails(tmp_path):
    @settings(deadline=None, derandomize=True, database=None, phases=[Phase.generate])
    @given(torchdissent.programs(ops=["sub"], dtypes=["float32"], nodes=1))
    def agrees(program):
        torchdissent.assert_agrees(program, planted.ten)

    with pytest.raises(AssertionError, match="alpha=") as raised:
        agrees()
    (tmp_path / "repro.py").write_text(str(raised.value).partition("\n\n")[2])
    assert subprocess.run([sys.executable, "repro.py"], cwd=tmp_path).returncode == 1


def test_the_example_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "usage.md").read_text(encoding="utf-8")
    scope = {}
    exec(re.search(r"```python\n(from hypothesis.*?)```", manual, re.DOTALL)[1], scope)
    (example,) = (value for name, value in scope.items() if name.startswith("test_"))
    example()


def test_a_module_and_its_inputs_are_left_as_they_were():
    model, x = torch.nn.Sequential(torch.nn.ReLU(True), torch.nn.BatchNorm1d(2)), torch.randn(8, 2)
    before = x.clone()
    torchdissent.assert_agrees(model, lambda model, inputs: model(*inputs), inputs=x)
    assert x.equal(before)
    assert model[1].num_batches_tracked == 0


def test_a_module_that_is_refused_or_unjudged_has_not_passed():
    def refusing(model, inputs):
        raise NotImplementedError("not yet")

    x = torch.randn(64)
    with pytest.raises(AssertionError, match="not yet"):
        torchdissent.assert_agrees(torch.nn.ReLU(), refusing, inputs=x)
    with pytest.raises(AssertionError, match=r"cannot be judged.*eval\(\)"):
        torchdissent.assert_agrees(torch.nn.Dropout(), lambda m, xs: m(*xs), inputs=x)
    with pytest.raises(TypeError, match="needs inputs="):
        torchdissent.assert_agrees(torch.nn.ReLU(), "export")


def test_the_quantised_backend_in_the_manual_needs_a_tolerance():
    pytest.importorskip("onnxruntime")
    manual = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")
    scope = {}
    exec(re.search(r"```python\n(# int8.py.*?)```", manual, re.DOTALL)[1], scope)
    torch.manual_seed(0)
    model, x = torch.nn.Linear(32, 8).eval(), torch.randn(2, 5, 32)
    with pytest.raises(AssertionError, match=r"^fail: output 0"):
        torchdissent.assert_agrees(model, scope["run"], inputs=x)
    torchdissent.assert_agrees(model, scope["run"], inputs=x, rtol=0.05, atol=0.05)
