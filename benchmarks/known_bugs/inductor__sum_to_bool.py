"""A vectorised sum with dtype=bool."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.sum(dtype=torch.bool)


def get_inputs():
    return [torch.arange(19) % 7]
