"""A write through a boolean mask and a column number exports a model that cannot run."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        chosen = y > 0
        x = x.clone()
        x[chosen, 1] = y[chosen]
        return x


def get_inputs():
    return [torch.zeros(4, 3), torch.tensor([1.0, -2.0, 3.0, 4.0])]
