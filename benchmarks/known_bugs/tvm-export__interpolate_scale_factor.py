"""Bilinear interpolation recomputes the scale from the rounded output size."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.interpolate(x, scale_factor=1.5, mode="bilinear")


def get_inputs():
    return [torch.arange(9.0).reshape(1, 1, 3, 3)]
