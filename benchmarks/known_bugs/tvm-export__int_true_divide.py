"""True division of integers is done as integer division."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return x / y


def get_inputs():
    return [
        torch.tensor([7, -7, 1]),
        torch.tensor([2, 2, 4]),
    ]
