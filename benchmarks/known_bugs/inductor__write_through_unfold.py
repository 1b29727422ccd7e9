"""A write through an unfold view that has gaps."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        x.unfold(0, 1, 2).zero_()
        return x + 1


def get_inputs():
    return [torch.arange(1.0, 7.0)]
