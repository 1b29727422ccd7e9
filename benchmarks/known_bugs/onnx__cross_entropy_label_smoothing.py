"""cross_entropy ignores label_smoothing."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.nn.functional.cross_entropy(x, y, label_smoothing=0.3)


def get_inputs():
    return [
        torch.arange(6.0).mul(1.7).sin().mul(2).reshape(2, 3),
        torch.tensor([1, 0]),
    ]
