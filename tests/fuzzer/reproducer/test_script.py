import ast
import runpy
import subprocess
import sys
import textwrap
from dataclasses import replace

import pytest

from fuzzer.backends.adapter import Adapter
from fuzzer.backends.base import Backend, Traits
from fuzzer.jobs import Target
from fuzzer.observation.observe import observe
from fuzzer.oracle.reference import Reference
from fuzzer.reproducer.requirements import requirements_of
from fuzzer.reproducer.script import standalone
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Outcome, Verdict

MODEL = """\
import torch


class Model(torch.nn.Module):
    def forward(self, x):
        {}


def get_inputs(extra=0):
    return {}
"""
OWES_ALL = Traits(writes_back=True, keeps_structure=True, trains=True)
FLAT = Traits()
RIGHT = "return model(*inputs)"


def model(body="return x.exp()", inputs="[torch.tensor([1.0, 2.0])]"):
    return MODEL.format(body, inputs)


def adapter(body, traits=FLAT, imports="", **settings):
    run = f"    def run(inputs):\n{textwrap.indent(body, ' ' * 8)}\n\n    return run\n"
    source = f"{imports}def compile_model(model, examples, **settings):\n{run}"
    return Adapter(source, "compile_model", settings, traits)


def verdict_of(source, backend):
    exec(f"import torch\n{backend.source}", scope := {})
    planted = Backend(scope["compile_model"], traits=backend.traits)
    return Reference(Subject(source)).judge(observe(Subject(source), planted), backend.traits)


def script(source, backend, verdict=None, path=None, title="a bug", **limits):
    verdict = verdict or Verdict(Outcome.FAIL, Kind.VALUE)
    required = requirements_of(Reference(Subject(source, path)), backend.traits, verdict)
    return standalone(required, backend, Target("planted", **limits), title)


@pytest.fixture
def exit_code(tmp_path):
    """Runs a script in this process, which spares each case the import of torch."""

    def run(text):
        (tmp_path / "repro.py").write_text(text)
        try:
            runpy.run_path(str(tmp_path / "repro.py"), run_name="__main__")
        except SystemExit as exit:
            return exit.code
        pytest.fail("the script did not exit")

    return run


# The model, what the backend owes, how it goes wrong, and how it runs once fixed.
CASES = {
    "value": (model(), FLAT, "return [model(*inputs).numpy() * 1.0001]", RIGHT),
    "dtype": (model(), FLAT, "return model(*inputs).double()", RIGHT),
    "shape": (model(), FLAT, "return model(*inputs)[None]", RIGHT),
    "count": (model(), FLAT, "return [model(*inputs)] * 2", RIGHT),
    "nesting": (model(), OWES_ALL, "return [model(*inputs)]", RIGHT),
    "nan": (model("return (x - 2).log()"), FLAT, "return model(*inputs).nan_to_num()", RIGHT),
    "large integer": (
        model("return x + 1", "[torch.tensor([2**60])]"),
        FLAT,
        "return inputs",
        RIGHT,
    ),
    "mask": (
        model("return x.char()", "torch.tensor([300.0, 1.0])"),
        FLAT,
        "return model(*inputs) + 1",
        "return model(inputs[0].clamp(max=127))",
    ),
    "large and cancelling": (
        model("return (x @ x).bfloat16(), x @ x", "[torch.randn(40, 40) * 100]"),
        FLAT,
        "y = model(*inputs); y[1][7, 7] += 1; return y",
        "low, high = model(inputs[0].double()); return low, high.float()",
    ),
    "mutation": (model("return x.add_(1) * 2"), OWES_ALL, "return model(inputs[0] + 0)", RIGHT),
    "gradient": (
        model(inputs="(torch.ones(2, requires_grad=True),)"),
        OWES_ALL,
        "return model(*inputs).detach() + 0 * inputs[0]",
        RIGHT,
    ),
    "second size": (
        model(inputs="[torch.randn(2 + extra).requires_grad_()]") + "EXTRA_SIZES = (0, 1)\n",
        OWES_ALL,
        "return model(*inputs) + (len(inputs[0]) == 3)",
        RIGHT,
    ),
    "sizes": (
        model("return x.shape, x.sum().shape, x.dim(), x", "[torch.ones(2, 3)]"),
        FLAT,
        "return torch.tensor([2, 3, 1]), inputs[0]",
        "return torch.tensor([2, 3, 2]).int(), inputs[0]",
    ),
    "mapping and text": (
        model("return {'y': x + 1, 'none': None, 'name': 'a'}"),
        OWES_ALL,
        "return model(*inputs) | {'name': 'b'}",
        RIGHT,
    ),
    "names like ours": (
        "from __future__ import annotations\n"
        + model("return results(x) + e")
        + "e = 1\ndef results(x): return -x\nif __name__ == '__main__':\n    raise SystemExit(9)\n",
        FLAT,
        "return inputs",
        RIGHT,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_script_agrees_with_the_verdict_before_and_after_the_fix(exit_code, case):
    source, traits, wrong, right = CASES[case]
    verdict = verdict_of(source, adapter(wrong, traits))
    assert (verdict.outcome, verdict_of(source, adapter(right, traits)).outcome) == ("fail", "pass")
    assert exit_code(script(source, adapter(wrong, traits), verdict)) == 1
    assert exit_code(script(source, adapter(right, traits), verdict)) == 0


def test_it_prints_both_results(exit_code, capsys):
    text = script(model("return x + 1"), adapter("return inputs"))
    assert model("return x + 1").removeprefix("import torch") in text
    assert exit_code(text) == 1
    assert capsys.readouterr().out.splitlines() == [
        "output 0",
        "  expected torch.float32 tensor([2., 3.])",
        "  actual   torch.float32 tensor([1., 2.])",
    ]


@pytest.mark.parametrize(
    ("backend", "code"),
    [
        (adapter("raise KeyError('no converter for node 7')"), 1),
        (adapter("raise KeyError('unsupported operator')"), 125),
        (adapter("raise RuntimeError('No working C++ compiler found')"), 125),
        (adapter("import not_installed"), 125),
        (adapter(RIGHT, imports="import not_installed\n"), 125),
        (adapter("raise NotImplementedError"), 125),
        (adapter("inputs[0].to(settings['device'])", device="cuda:99"), 125),
    ],
)
def test_only_the_recorded_error_is_the_bug(exit_code, backend, code):
    verdict = Verdict(Outcome.FAIL, Kind.ERROR, "KeyError: 'no converter for node 3'")
    assert exit_code(script(model(), backend, verdict)) == code


def test_the_recorded_error_may_be_the_hidden_cause_of_another(exit_code):
    wrapping = "try: {}['no converter']\nexcept KeyError: raise OSError('failed') from None"
    verdict = Verdict(Outcome.FAIL, Kind.ERROR, "KeyError: 'no converter'")
    assert exit_code(script(model(), adapter(wrapping), verdict)) == 1


def test_an_error_in_place_of_a_wrong_result_cannot_tell(exit_code):
    assert exit_code(script(model(), adapter("raise KeyError"))) == 125


def test_a_model_that_no_longer_runs_in_eager_cannot_be_tested(exit_code):
    assert exit_code(script(model(), adapter(RIGHT)).replace("x.exp()", "x.gone()")) == 125


@pytest.mark.parametrize(("kernel", "code"), [("aten::exp", 0), ("my_kernel", 1)])
def test_an_expected_kernel_must_run(exit_code, kernel, code):
    assert exit_code(script(model(), adapter(RIGHT), expect_kernel=kernel)) == code


def test_a_title_stays_text():
    title = 'a"""\nraise SystemExit # coding: nope \\ \0 \ud800 …"'
    text = script(model(), adapter(RIGHT), title=title)
    assert ast.get_docstring(ast.parse(text.encode())).split("\n")[0] == title.replace("\n", " ")


def test_telemetry_is_off_before_a_library_loads():
    text = script(model(), replace(adapter(RIGHT, imports="import my_compiler\n"), is_users=True))
    assert text.index("ORT_DISABLE_TELEMETRY") < text.index("import my_compiler")
    assert text.index("OPENVINO_TELEMETRY_OPTOUT") < text.index("import my_compiler")


@pytest.mark.parametrize(
    ("body", "kind", "site", "sign"),
    [
        ("while True: pass", Kind.TIMEOUT, "timeout", "Timeout"),
        ("bytearray(8 << 30)", Kind.CRASH, "memory", "MemoryError"),
    ],
)
def test_a_runaway_backend_is_ended(tmp_path, body, kind, site, sign):
    (tmp_path / "layers.py").write_text("")
    source, verdict = "import layers\n" + model(), Verdict(Outcome.FAIL, kind, site=site)
    text = script(source, adapter(body), verdict, str(tmp_path / "net.py"), timeout=2)
    run = subprocess.run([sys.executable, "-I", "-c", text], capture_output=True, text=True)
    assert (run.returncode, sign in run.stderr) == (1, True)
