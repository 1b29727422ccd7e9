"""relu after a clamp to a negative range returns negative numbers."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.clamp(-2.0, -1.0).relu()


def get_inputs():
    return [torch.tensor([-3.0, 0.5, 3.0])]
