"""A Python float that changes from call to call keeps an earlier value as the bound of clamp."""

import torch

EXTRA_SIZES = (0, 1, 2)  # only the number changes


class Model(torch.nn.Module):
    def forward(self, x, bound):
        return (x * bound).clamp(max=bound)


def get_inputs(extra=0):
    return [torch.linspace(-9, 9, 8), 1.5 + extra]
