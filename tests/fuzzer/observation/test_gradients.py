import torch

from fuzzer.observation.observe import gradients


def test_no_output_gets_the_gradient_one_or_that_of_its_neighbour():
    sources = [torch.tensor(1.0, requires_grad=True) for _ in range(3)]
    found = [each.item() for each in gradients([x * 1 for x in sources], sources)]
    assert len({1.0, *found}) == 4
