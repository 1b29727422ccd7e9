import torch

from strategies.eager.facts import Property
from strategies.eager.inspection import _of_tensor


def test_a_derivative_that_has_no_memory_has_the_facts_of_a_zero():
    derivative = torch.func.grad(lambda x: x.sgn().sum())(torch.ones(3))
    assert set(_of_tensor(derivative)) == {Property.ZERO}
