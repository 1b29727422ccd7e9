"""Failures of Inductor's graph passes. These are bugs of torch 2.13."""

from contextlib import closing

import pytest
import torch

from fuzzer.jobs import Target
from fuzzer.run.runner import Runner
from tests.fuzzer.filing.filing import shrink
from tests.written import Writer

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="another torch"),
]


@pytest.fixture(scope="module")
def inductor():
    with closing(Runner(Target("inductor"))) as runner:
        yield runner


def cumulated(make):
    w = Writer()
    return w.program(w.call("cumsum", make(w), dim=0, dtype=torch.float64))


def test_the_rewrite_at_fault_is_the_location_and_joins_another_program(inductor):
    filled = cumulated(lambda w: w.call("full", size=(4,), fill_value=2.0))
    finding = shrink(inductor, filled).ending.finding
    assert finding.stage == "graph-passes"
    assert finding.locations[0].endswith(" pointless_cumsum_replacement")

    other = shrink(inductor, cumulated(lambda w: w.call("zeros_like", w.input(3))), [finding])
    assert other.ending.failure == 1


def test_the_ways_to_make_a_call_return_its_operand_are_one_failure(inductor):
    def written_through(spelling, **arguments):
        w = Writer()
        x = w.input(3)
        w.call("mul", w.call("dropout", x, spelling, **arguments), "Tensor.mul_", other=3)
        return w.program(x)

    finding = shrink(inductor, written_through("F.dropout", training=False)).ending.finding
    assert finding.title.startswith("dropout returning its input → any write")
    for other in (written_through("F.dropout", p=0.0), written_through("nn.Dropout")):
        assert shrink(inductor, other, [finding]).ending.failure == 1
