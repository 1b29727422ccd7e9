"""clamp turns NaN into a bound."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.clamp(-1.0, 1.0)


def get_inputs():
    return [torch.tensor([float("nan"), 0.5, 3.0])]
