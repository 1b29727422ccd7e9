"""add ignores alpha."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.add(x, y, alpha=3)


def get_inputs():
    return [
        torch.arange(4.0),
        torch.arange(4.0).mul(1.7).sin().mul(2),
    ]
