"""The Scalar overload of add, with alpha."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.ops.aten.add.Scalar(x, 2, 3)


def get_inputs():
    return [torch.randn(4)]
