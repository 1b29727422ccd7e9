"""A ceil-mode window that overhangs the padding is divided by the full kernel size."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True)


def get_inputs():
    return [torch.arange(16.0).reshape(1, 1, 4, 4)]
