import json
import subprocess
import sys
from pathlib import Path

import pytest

from fuzzer.jobs import Fuzz, Known, Scope, Target
from fuzzer.like.fragments import like_model
from fuzzer.like.uses import programs_of, uses_of
from fuzzer.results import Searched
from fuzzer.subject import Subject
from fuzzer.triggers.symptom import Symptom
from fuzzer.triggers.trigger import CallPattern, Trigger
from fuzzer.verdict import Kind
from strategies.eager.facts import Fact, Property
from tests import planted

pytestmark = pytest.mark.slow

MODEL = """\
import torch
from torch import nn

class Block(nn.Module):
    def forward(self, x):
        return torch.sub(x, x.transpose(0, 1).relu().transpose(0, 1), alpha=0.375)

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50_000, 12)
        self.blocks = nn.Sequential(Block(), Block(), Block())

    def forward(self, tokens):
        return torch.special.i1(self.blocks(self.embedding(tokens)))

def get_inputs():
    return {"tokens": torch.randint(50_000, (5, 7))}
"""


@pytest.fixture(scope="module")
def likeness():
    likeness, left_out = like_model("model.py", Subject(MODEL, "/src/model.py"))
    assert left_out == ["torch.special.i1"]
    return likeness


def single(likeness, op):
    return [each for each in programs_of(likeness) if [call.op for call in each.calls] == [op]]


def test_each_call_is_kept_once_with_its_arguments_shapes_and_layout(likeness):
    assert likeness.ops == ("embedding", "relu", "sub", "transpose")
    assert likeness.dtypes == ("float32", "int64")
    (sub,), (relu,) = single(likeness, "sub"), single(likeness, "relu")
    assert sub.calls[0].arguments["alpha"] == 0.375
    assert [(leaf.shape, leaf.strides) for leaf in relu.leaves] == [((7, 5, 12), (12, 84, 1))]
    chains = {tuple(call.op for call in each.calls) for each in programs_of(likeness)}
    assert ("embedding", "transpose", "relu") in chains


def test_a_large_weight_is_cut_down_and_its_indices_follow(likeness):
    (embedding,) = single(likeness, "embedding")
    assert {leaf.shape for leaf in embedding.leaves} == {(3125, 12), (5, 7)}


def test_the_model_uses_a_failure_only_if_it_has_what_that_needs(likeness):
    def known(id, *calls):
        return Known(id, Trigger(Symptom(Kind.VALUE, ""), calls).to_json())

    failures = [
        known(1, CallPattern("sub", (Fact(Property.GIVEN, "alpha"),))),
        known(2, CallPattern("sub", (Fact(Property.EMPTY),))),
        known(3, CallPattern("relu", dtypes=("float16",))),
        known(4, CallPattern("embedding"), CallPattern("transpose")),
    ]
    job = Fuzz(Target("any"), 1, 1, 1, Scope(like=likeness), known=tuple(failures))
    assert uses_of(job, Searched()) == dict.fromkeys(
        (1, 4), ("model.py", "at /src/model.py:6 in blocks.0")
    )


def test_a_campaign_finds_the_bug_in_the_model_and_names_its_line(tmp_path):
    def dissent(*arguments):
        command = [Path(sys.executable).with_name("dissent"), *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "model.py").write_text(MODEL)
    options = ["--like", "model.py", "--cases", "20", "--workers", "1", "--seed", "0", "--json"]
    done = dissent("fuzz", "-b", f"{planted.__file__}:ten", *options)
    summary = json.loads(done.stdout)
    assert (summary["new"], summary["used"], summary["faults"]) == ([1], [1], 0), done.stderr
    assert "cannot be fuzzed: torch.special.i1" in done.stderr
    assert f"at {tmp_path}/model.py:6 in blocks.0" in dissent("show", "1").stdout

    refused = dissent("fuzz", "--like", "model.py", "--ops", "relu")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
