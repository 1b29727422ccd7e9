"""A negative index is not wrapped, so the kernel reads the wrong or out-of-bounds memory."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x[:, -1]


def get_inputs():
    return [torch.arange(6.0).reshape(3, 2)]
