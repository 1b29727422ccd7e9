"""A 0-d float64 operand widens a float32 tensor."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return x + y


def get_inputs():
    return [
        torch.arange(3.0),
        torch.tensor(1.0, dtype=torch.float64),
    ]
