"""var divides by n instead of n - 1."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.var(1)


def get_inputs():
    return [torch.arange(6.0).mul(1.7).sin().mul(2).reshape(2, 3)]
