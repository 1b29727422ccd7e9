"""celu divides exp(x) by alpha instead of dividing x by alpha."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.celu(x, alpha=2.0)


def get_inputs():
    return [torch.tensor([-3.0, -1.0, -0.25, 1.0])]
