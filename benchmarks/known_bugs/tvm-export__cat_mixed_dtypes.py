"""cat does not promote its operands and fails type checking."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.cat([x, y])


def get_inputs():
    return [
        torch.arange(2.0),
        torch.tensor([1, 2]),
    ]
