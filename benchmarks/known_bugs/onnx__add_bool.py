"""Adding bool tensors exports an ill-typed Add."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return x + y


def get_inputs():
    return [
        torch.tensor([True, True, False]),
        torch.tensor([True, False, False]),
    ]
