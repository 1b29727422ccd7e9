"""softmax ignores dtype=."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.softmax(x, 0, dtype=torch.float64)


def get_inputs():
    return [torch.arange(3.0).mul(1.7).sin().mul(2)]
