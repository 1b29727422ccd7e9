"""avg_pool2d ignores divisor_override."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.avg_pool2d(x, 2, divisor_override=3)


def get_inputs():
    return [torch.arange(16.0).reshape(1, 1, 4, 4)]
