"""nearest-exact interpolation loses an output axis of size 1."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.interpolate(x, size=(1, 5), mode="nearest-exact")


def get_inputs():
    return [torch.arange(3.0).reshape(1, 1, 1, 3)]
