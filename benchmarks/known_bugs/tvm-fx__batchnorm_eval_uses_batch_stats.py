"""An eval-mode BatchNorm2d is imported with training=True and uses batch statistics."""

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.m = torch.nn.BatchNorm2d(2)
        self.eval()

    def forward(self, x):
        return self.m(x)


def get_inputs():
    return [torch.arange(16.0).mul(1.7).sin().mul(2).reshape(2, 2, 2, 2)]
