"""Max-pool indices come back as float zeros."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.max_pool2d(x, 2, return_indices=True)[1]


def get_inputs():
    return [torch.arange(16.0).mul(1.7).sin().mul(2).reshape(1, 1, 4, 4)]
