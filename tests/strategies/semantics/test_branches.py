from dataclasses import replace

import pytest
import torch

from strategies.eager.trace import try_trace
from strategies.edits.modes import varying
from tests.written import Writer


@pytest.mark.parametrize("is_taken", [True, False])
def test_a_branch_must_fit_every_dynamic_size_whether_or_not_it_is_taken(is_taken):
    w = Writer()
    x, y, condition = w.input(2), w.input(2), w.holding(torch.tensor(is_taken))
    branch = w.call("add", x, other=y)
    program = w.program(w.call("cond", x, condition=condition, function=branch, otherwise=x))
    assert try_trace(varying(program, {2}))
    assert not try_trace(program.with_leaves(replace(program.leaf(y.id), dynamic=(0,))))
