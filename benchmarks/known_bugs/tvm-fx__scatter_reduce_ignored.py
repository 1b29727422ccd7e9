"""scatter overwrites although reduce="add" was asked for."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y, z):
        return x.scatter(0, y, z, reduce="add")


def get_inputs():
    return [
        torch.arange(4.0),
        torch.tensor([1, 3]),
        torch.tensor([10.0, 20.0]),
    ]
