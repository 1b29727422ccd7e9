"""An in-place update reads rows of the input that it has already overwritten."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        x[y] = x + 10
        x.sub_(x.flip(0))
        return x * 1


def get_inputs():
    return [
        torch.arange(8.0).mul(1.7).sin().mul(2).reshape(4, 2),
        torch.tensor([0, 1, 2, 3]),
    ]
