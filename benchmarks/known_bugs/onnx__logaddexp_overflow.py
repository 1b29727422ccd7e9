"""logaddexp overflows to inf on inputs whose result is about 100."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.logaddexp(x, x)


def get_inputs():
    return [torch.tensor([100.0, 1.0])]
