"""tril_ ignores a diagonal given by keyword."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        t = x + 1
        t.tril_(diagonal=-1)
        return t


def get_inputs():
    return [torch.arange(9.0).reshape(3, 3)]
