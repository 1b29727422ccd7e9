"""An in-place update through an inactive dropout does not reach the input."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        torch.nn.functional.dropout(x, 0.2, training=False).mul_(3)
        return y + 1


def get_inputs():
    return [
        torch.arange(3.0) + 1,
        torch.arange(3.0),
    ]
