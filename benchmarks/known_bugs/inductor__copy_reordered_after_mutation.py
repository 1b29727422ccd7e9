"""A copy between inputs takes the source as it is after a later in-place update."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        x[:] = y[:]
        y.mul_(2)
        return y + 1


def get_inputs():
    return [
        torch.zeros(2, 3),
        torch.arange(6.0).reshape(2, 3) + 1,
    ]
