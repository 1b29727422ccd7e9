"""Two clamps with disjoint ranges are merged into one that gives the wrong bound."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.clamp(-1.0, 0.0).clamp(1.0, 2.0)


def get_inputs():
    return [torch.tensor([-3.0, 0.5, 3.0])]
