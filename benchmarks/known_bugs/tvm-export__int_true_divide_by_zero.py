"""True division of integers by zero kills the process where eager gives inf or nan."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return x / y


def get_inputs():
    return [
        torch.tensor([1, 0, 4]),
        torch.tensor([0, 0, 2]),
    ]
