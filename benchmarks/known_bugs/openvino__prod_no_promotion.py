"""prod keeps int8 and saturates."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.prod()


def get_inputs():
    return [torch.tensor([10, 10, 10], dtype=torch.int8)]
