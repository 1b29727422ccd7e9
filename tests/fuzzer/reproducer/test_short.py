"""Short reproducers of drawn programs, on a backend that is eager but for one wrong element."""

import re
import subprocess
import sys
from itertools import islice
from random import Random

import pytest
import torch

from fuzzer.backends import registry
from fuzzer.backends.adapter import Adapter, adapter_of
from fuzzer.backends.base import Backend, Traits, UnavailableError
from fuzzer.jobs import Target
from fuzzer.observation.observe import observe
from fuzzer.oracle.reference import Reference
from fuzzer.reproducer import short
from fuzzer.reproducer.regression import regression_test
from fuzzer.reproducer.requirements import requirements_of
from fuzzer.reproducer.script import standalone
from fuzzer.run.packing import subject_of
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.edits.modes import with_dynamic_shapes, with_gradients
from strategies.generate.sampling import stream
from strategies.generate.strategy import programs
from tests.written import Writer

PROGRAMS = 40
TRAITS = Traits(writes_back=True, keeps_structure=True, trains=True)
RIGHT = "def compile_model(model, examples):\n    return lambda inputs: model(*inputs)\n"
WRONG = """\
import torch
from torch.utils._pytree import tree_map_only


def spoiled(y):
    y = y.clone(memory_format=torch.contiguous_format)
    y.data.view(-1)[-1:] = y.data.view(-1)[-1:] == 0
    return y


def compile_model(model, examples):
    return lambda inputs: tree_map_only(torch.Tensor, spoiled, model(*inputs))
"""


def adapter(source):
    return Adapter(source, "compile_model", {}, TRAITS)


def drafts(reference, adapter, verdict):
    return short.drafts(requirements_of(reference, adapter.traits, verdict), adapter)


def judged(program, source=WRONG):
    exec(source, scope := {})
    reference = Reference(subject_of(program))
    observed = observe(reference.subject, Backend(scope["compile_model"], traits=TRAITS))
    return reference, reference.judge(observed, TRAITS)


@pytest.fixture(scope="module")
def failures():
    """A third are plain, a third have gradients, and a third run at several sizes."""
    modes = (lambda p: p, with_gradients, lambda p: with_dynamic_shapes(p, Random(0)))
    drawn = islice(stream(programs(nodes=(1, 2)), 0), PROGRAMS)
    found = (judged(modes[i % 3](program) or program) for i, program in enumerate(drawn))
    return [(reference, verdict) for reference, verdict in found if verdict.is_wrong_result]


def run(text):
    with torch.enable_grad():  # a draft may switch it off
        exec(text, {})


def test_they_fail_with_the_bug_and_pass_without_it(failures):
    assert len(failures) > PROGRAMS * 0.7
    for reference, verdict in failures:
        wrong, right = (next(drafts(reference, adapter(s), verdict)) for s in (WRONG, RIGHT))
        with pytest.raises(AssertionError, match=r"not (close|equal|a right answer)"):
            run(wrong.text)
        run(right.text)


def test_the_simplest_is_what_a_person_would_write():
    w = Writer()
    reference, verdict = judged(w.program(w.call("exp", w.holding(torch.tensor([1.0, 2.0])))))
    assert next(drafts(reference, adapter_of(registry.load("aot-eager")), verdict)).text == (
        "import torch\n\n\n"
        "class Model(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return torch.exp(x)\n\n\n"
        "model = Model()\n"
        "x = torch.tensor([1.0, 2.0])\n"
        "expected = model(x)\n"
        'actual = torch.compile(model, fullgraph=True, backend="aot_eager")(x)\n'
        "torch.testing.assert_close(actual, expected)\n"
    )


def test_an_error_below_the_default_tolerance_gets_its_own():
    w = Writer()
    program = w.program(w.call("add", w.holding(torch.tensor([0.0])), other=1e-8))
    dropped = "def compile_model(model, examples):\n    return lambda inputs: inputs[0] * 1\n"
    reference, verdict = judged(program, dropped)
    text = next(drafts(reference, adapter(dropped), verdict)).text
    assert "atol=" in text
    with pytest.raises(AssertionError, match="not close"):
        run(text)


def adapters():
    # The round trip runs our own generator, and its failures are filed under tvm-export.
    names = (name for name in registry.BUILT_IN if name != "tvm-roundtrip")
    for name in (*names, "onnx,level=basic", "tvm-fx,pipeline=fusing", "lazy"):
        try:
            yield adapter_of(registry.load(name))
        except UnavailableError:
            continue


def test_ruff_finds_nothing_to_change_for_any_backend(failures, tmp_path):
    error = Verdict(Outcome.FAIL, Kind.ERROR, "KeyError: 'no converter'")
    for i, backend in enumerate(adapters()):
        for j, (reference, wrong) in list(enumerate(failures))[i % 7 :: 7]:
            verdict = error if j % 4 == 0 else wrong
            required = requirements_of(reference, backend.traits, verdict)
            script = standalone(required, backend, Target("any"), "a bug")
            shorts = [draft.text for draft in drafts(reference, backend, verdict)]
            tests = [regression_test(1, "a bug", script, text) for text in [*shorts[:1], None]]
            for k, text in enumerate([script, *shorts, *tests]):
                (tmp_path / f"{i}_{j}_{k}.py").write_text(text)
    for command in (["format", "--diff"], ["check", "--select", "F"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache"]
        done = subprocess.run(ruff, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert not any(re.search(r"\b(fuzzer|strategies)\.", f.read_text()) for f in tmp_path.iterdir())
