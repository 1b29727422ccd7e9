import json

import pytest

from fuzzer.case import read_case
from tests.service.cli.test_replay import dissent
from tests.written import PLANTED

pytestmark = pytest.mark.slow

SUITE = """\
import warnings
import pytest
import torch
from torch import nn

def test_seeded():
    torch.manual_seed(0)
    x = torch.randn(4)
    y = nn.functional.dropout(torch.sub(x, x.cos(), alpha=3))
    after = torch.rand(1)
    torch.manual_seed(0)
    torch.randn(4), torch.empty(4).bernoulli_(0.5)
    assert after == torch.rand(1) and y.shape == (4,)

def test_module():
    layer = nn.Conv2d(2, 3, 1)
    y = layer(torch.randn(1, 2, 4, 4)).relu_()
    y.sum().backward()
    assert layer.weight.grad is not None
    torch.testing.assert_close(y, y.clone())

def test_translators():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.ones(2, 3)
    graphs = []
    compiled = torch.compile(model, backend=lambda g, _: graphs.append(g) or g, fullgraph=True)
    exported = torch.export.export(model, (x,)).module()
    for other in (compiled, exported, torch.fx.symbolic_trace(model)):
        torch.testing.assert_close(other(x), model(x))
    assert len(graphs) == 1 and torch.vmap(torch.sin)(x).shape == x.shape

def test_warning():
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        torch.ones(1).var()
    assert len(seen) == 1

def test_device():
    x = torch.arange(3.0).flip(0)
    assert x.to("xpu").sum() == 3

def test_skips_late():
    torch.ones(2).erf()
    torch.ones([1] * 9).erf()  # A case cannot hold this.
    pytest.skip("no device")

@pytest.mark.skip
def test_skipped(): ...

def test_nothing():
    assert torch.zeros(2).shape == (2,)
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("record")).joinpath("test_it.py").write_text(SUITE)
    return folder, dissent(folder, "record", "--out", "cases", "--json", "test_it.py", "--", "-q")


def test_no_result_changes_and_each_test_is_accounted_for(recorded):
    _, done = recorded
    assert "1 failed, 5 passed, 2 skipped" in done.stderr, done.stderr
    assert json.loads(done.stdout) == {
        "tests": 8,
        "cases": 6,
        "without_case": {
            "it is skipped before it starts": ["test_it.py::test_skipped"],
            "it computes nothing in eager on the CPU": ["test_it.py::test_nothing"],
        },
    }


def test_a_case_holds_what_its_test_computed(recorded):
    def ops(test):
        (file,) = recorded[0].glob(f"cases/*{test}-*.json")
        return [call.op for call in read_case(file.read_bytes()).program.calls]

    assert ops("module")[:3] == ["conv2d", "relu", "sum"]
    assert (ops("device"), ops("skips_late")) == (["flip"], ["erf"])


def test_a_campaign_from_the_cases_finds_a_bug_in_one(recorded):
    options = ["--like", "cases", "--cases", 12, "--workers", 1, "--seed", 0]
    done = dissent(recorded[0], "fuzz", "-b", f"{PLANTED}:ten", *options)
    assert "sub(alpha=…): wrong values" in done.stdout, done.stderr
