"""Integer division comes back rounded to float32 precision."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.div(x, y, rounding_mode="trunc")


def get_inputs():
    return [
        torch.tensor([2000000011, 1234567891], dtype=torch.int32),
        torch.tensor([13, 3], dtype=torch.int32),
    ]
