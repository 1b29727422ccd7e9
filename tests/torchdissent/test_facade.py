import re
import subprocess
import sys
from pathlib import Path

import pytest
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
