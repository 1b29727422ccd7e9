"""Functional layer_norm loses weight, bias and eps."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y, z):
        return torch.nn.functional.layer_norm(x, (4,), y, z, 0.5)


def get_inputs():
    return [
        torch.arange(8.0).mul(1.7).sin().mul(2).reshape(2, 4),
        torch.arange(4.0),
        torch.arange(4.0).mul(1.7).sin().mul(2),
    ]
