"""index_copy_ whose source is a clone of its target."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        x.index_copy_(0, torch.arange(4).flip(0), x.clone())
        return x + 1


def get_inputs():
    return [torch.arange(16.0).reshape(4, 4)]
