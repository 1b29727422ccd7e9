"""Replicate padding of a roll."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.pad(x.roll(3), (1, 2), mode="replicate")


def get_inputs():
    return [torch.arange(72.0).reshape(4, 18)]
