"""Adding a very small constant is removed as if it were adding zero."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return (x + 1e-9) * 1e9


def get_inputs():
    return [torch.tensor([0.0, 1e-9])]
