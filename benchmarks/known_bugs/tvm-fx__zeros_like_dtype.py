"""zeros_like ignores dtype=."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.zeros_like(x, dtype=torch.int32)


def get_inputs():
    return [torch.arange(3.0)]
