"""fill_ on a slice never reaches the tensor that was sliced."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        t = x + 1
        t[:, :2].fill_(7.0)
        return t


def get_inputs():
    return [torch.arange(6.0).reshape(2, 3)]
