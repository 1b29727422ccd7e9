"""conv2d drops stride and padding when they are given by keyword."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.nn.functional.conv2d(x, y, stride=2, padding=1)


def get_inputs():
    return [
        torch.arange(16.0).mul(1.7).sin().mul(2).reshape(1, 1, 4, 4),
        torch.arange(9.0).mul(1.7).sin().mul(2).reshape(1, 1, 3, 3),
    ]
