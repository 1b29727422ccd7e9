"""linear drops a bias given by keyword."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y, z):
        return torch.nn.functional.linear(x, y, bias=z)


def get_inputs():
    return [
        torch.arange(6.0).mul(1.7).sin().mul(2).reshape(2, 3),
        torch.arange(6.0).mul(1.7).sin().mul(2).reshape(2, 3),
        torch.tensor([5.0, -5.0]),
    ]
