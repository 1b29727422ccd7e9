"""var treats correction=2 as 1."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.var(x, 1, correction=2)


def get_inputs():
    return [torch.arange(8.0).mul(1.7).sin().mul(2).reshape(2, 4)]
