"""A clone is copied to another input after its source was written."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        saved = x.clone()
        x.index_add_(0, torch.arange(4), y)
        y.copy_(saved)
        return y + 1


def get_inputs():
    return [torch.arange(16.0).reshape(4, 4), torch.ones(4, 4)]
