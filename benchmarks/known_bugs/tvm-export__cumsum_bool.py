"""cumsum of a bool mask trips an internal check."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.cumsum(x > 0, 0)


def get_inputs():
    return [torch.tensor([1.0, 2.0, -1.0, 3.0])]
