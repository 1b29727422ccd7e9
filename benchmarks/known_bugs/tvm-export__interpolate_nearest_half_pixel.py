"""Nearest interpolation samples at half-pixel centres, as nearest-exact would."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.interpolate(x, size=(1, 5), mode="nearest")


def get_inputs():
    return [torch.arange(3.0).reshape(1, 1, 1, 3)]
