"""A slice whose start is past its end trips an internal check instead of being empty."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x[3:1] + 1


def get_inputs():
    return [torch.arange(4.0)]
