"""relu(inplace=True) leaves its operand unchanged for later readers."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        t = x + 0.5
        torch.nn.functional.relu(t, inplace=True)
        return t


def get_inputs():
    return [torch.tensor([-2.0, -1.0, 1.0])]
