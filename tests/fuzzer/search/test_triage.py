"""No wrong result in a batch is lost, whatever else the batch holds."""

from collections import Counter
from dataclasses import replace
from random import Random

import pytest
import torch

from fuzzer.case import read_case
from fuzzer.jobs import Target
from fuzzer.run.packing import PackRunner
from fuzzer.run.runner import Runner
from fuzzer.search.steering import Steering
from fuzzer.search.triage import Triage
from fuzzer.triggers.known import KnownTrigger
from fuzzer.triggers.symptom import Symptom
from fuzzer.triggers.trigger import CallPattern, Trigger
from fuzzer.verdict import Kind
from strategies.coverage import Tally
from strategies.eager.trace import trace
from tests.written import Writer

BACKEND = """
import time
import torch

class Planted(torch.overrides.TorchFunctionMode):
    def __init__(self):
        self.seen, self.sinh = [], None

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, result = function.__name__, function(*args, **kwargs or {})
        self.seen.append(name)
        if name == "erf":
            time.sleep(1000)
        if name == "tan":
            raise NotImplementedError
        self.sinh = result if name == "sinh" else self.sinh
        is_chain = name == "cosh" and args[0] is self.sinh
        needs_a_neighbour = name == "exp" and "atan" in self.seen
        return result + 1 if name == "tanh" or is_chain or needs_a_neighbour else result

def run(model, inputs):
    with Planted():
        return model(*inputs)
"""


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    (path := tmp_path_factory.mktemp("triage") / "mine.py").write_text(BACKEND)
    with Runner(Target(f"{path}:run", timeout=1)) as runner:
        yield runner


def chain(*ops):
    w = Writer()
    x = w.holding(torch.tensor([0.1, 0.2]))
    for op in ops:
        x = w.call(op, x)
    return trace(w.program(x))


def known(*ops):
    return KnownTrigger(1, Trigger(Symptom(Kind.VALUE), tuple(map(CallPattern, ops))))


def triaged(runner, *batch, known=(), coverage=None, seed=0):
    triage = Triage(PackRunner(runner), Steering(coverage or {}, known), Counter(), Random(seed))
    triage.run(batch)
    return triage.found


def suspected(*arguments, **keywords):
    return {suspect.ops for suspect in triaged(*arguments, **keywords).suspects}


def test_a_bug_of_several_calls_is_found_beside_a_call_that_fails_or_is_refused_alone(runner):
    assert suspected(runner, chain("tanh", "sinh", "cosh")) == {("tanh",), ("sinh", "cosh")}
    assert suspected(runner, chain("tan", "sinh", "cosh")) == {("sinh", "cosh")}


def test_a_bug_of_several_calls_is_found_beside_a_known_one(runner):
    found = triaged(runner, chain("tanh", "sinh", "cosh"), known=[known("tanh")])
    assert ([each.ops for each in found.suspects], found.recurred) == ([("sinh", "cosh")], {1: 1})


def test_a_hang_keeps_the_wrong_results_that_came_before_it(runner):
    hanging = chain("erf")
    hanging = trace(replace(hanging.program, tupled=True))  # so that it is run last, and alone
    assert suspected(runner, chain("tanh"), chain("cos"), hanging) == {("tanh",), ("erf",)}


@pytest.mark.parametrize("seed", range(3))
def test_a_wrong_result_that_needs_its_pack_is_kept_beside_others_that_do_not(runner, seed):
    batch = map(chain, ("atan", "cos", "exp", "tanh", "neg", "sin"))
    assert suspected(runner, *batch, seed=seed) == {("tanh",), ("atan", "exp")}


def test_a_trigger_of_several_calls_that_many_programs_pass_is_doubted(runner):
    wide, failing = [known("neg", "sinh")], chain("neg", "sinh", "cosh")
    learned = triaged(runner, *[chain("neg", "sinh")] * 9, known=wide).coverage
    assert learned["neg", "known=1"] == Tally(passed=9)
    tries = (suspected(runner, failing, known=wide, coverage=learned, seed=s) for s in range(8))
    assert any(tries)


def test_a_value_set_that_fails_becomes_an_ordinary_program(tmp_path):
    (tmp_path / "device.py").write_text(DEVICE)
    program = chain("cos").program
    free = trace(program.with_leaves(replace(program.leaves[0], domain=(None, None))))
    with Runner(Target(f"cpu:0,plugin={tmp_path}/device.py")) as runner:
        assert suspected(runner, chain("cos")) == set()
        found = triaged(runner, free, chain("sin"))
        assert (found.verdicts, runner.runs) == ({"pass": 2}, 3)
    (case,) = (read_case(suspect.case) for suspect in found.suspects)
    assert case.program.leaves[0].tensor().abs().max() > 3


DEVICE = """
import torch

cos = torch.cos
torch.cos = lambda x: cos(x.clamp(-3, 3).nan_to_num()) + (x * 0)
"""
