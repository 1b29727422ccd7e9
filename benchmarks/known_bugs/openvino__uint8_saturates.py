"""uint8 subtraction saturates instead of wrapping."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return x - y


def get_inputs():
    return [
        torch.tensor([1, 9], dtype=torch.uint8),
        torch.tensor([2, 4], dtype=torch.uint8),
    ]
