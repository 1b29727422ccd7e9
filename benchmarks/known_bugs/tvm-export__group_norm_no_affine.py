"""group_norm without weight and bias puts a null node in the IR."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.group_norm(x, 2)


def get_inputs():
    return [torch.arange(12.0).mul(1.7).sin().mul(2).reshape(1, 4, 3)]
