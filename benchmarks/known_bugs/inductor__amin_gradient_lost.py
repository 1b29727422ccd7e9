"""The gradient of amin is lost where the recomputed operand differs from the saved minimum."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.atan2(x, y).amin(1)


def get_inputs():
    return [
        torch.arange(1.0, 16).mul(1.7).sin().reshape(5, 3).requires_grad_(),
        torch.arange(1.0, 16).mul(0.9).cos().reshape(5, 3),
    ]
