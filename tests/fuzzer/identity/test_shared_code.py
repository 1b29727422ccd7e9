"""Two mistakes in one converter, which three operators share."""

import pytest
import torch

from tests.fuzzer.filing.filing import runner_of, shrink
from tests.written import Writer


@pytest.fixture(scope="module")
def runner():
    with runner_of("shared_converter") as runner:
        yield runner


def calling(op, other=None):
    w = Writer()
    x = w.input(2, dtype=torch.int64)
    return w.program(w.call(op, x, other=other or w.input(2, dtype=torch.int64)))


def test_a_call_with_a_number_does_not_join_a_failure_of_tensors(runner):
    product = shrink(runner, calling("matmul")).ending.finding
    result = shrink(runner, calling("add", 2.5), [product])
    assert result.ending.finding.identity != product.identity


def test_a_call_that_fails_only_on_integers_does_not_join_one_that_fails_on_float64(runner):
    product = shrink(runner, calling("matmul")).ending.finding
    result = shrink(runner, calling("div"), [product])
    assert result.ending.finding.identity != product.identity


def test_a_title_names_the_dtypes_if_float32_is_refused(runner):
    assert "integers" in shrink(runner, calling("div", 2)).ending.finding.title
