"""cumsum of a constant-filled tensor loses dtype=."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.full((4,), 2).cumsum(0, dtype=torch.float32) + x


def get_inputs():
    return [torch.tensor([1, 2, 3, 4])]
