"""A fresh result that is also copied into the input comes back as the input itself."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        fresh = torch.slice_scatter(x, y, 0, 1, 3)
        x.copy_(fresh)
        return fresh


def get_inputs():
    return [torch.arange(5.0), torch.tensor([-1.0, -2.0])]
