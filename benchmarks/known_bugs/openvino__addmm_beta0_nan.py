"""addmm with beta=0 lets NaN through from the term it should ignore."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.addmm(x, y, y, beta=0)


def get_inputs():
    return [
        torch.full((2, 2), float("nan")),
        torch.arange(4.0).mul(1.7).sin().mul(2).reshape(2, 2),
    ]
