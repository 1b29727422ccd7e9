"""Floor division of and by Inf."""

import torch


class Model(torch.nn.Module):
    def forward(self, x, y):
        return torch.div(x, y, rounding_mode="floor")


def get_inputs():
    return [
        torch.tensor([-2.0, 3.0, 5.0, float("inf")]),
        torch.tensor([float("inf"), -float("inf"), 2.0, 2.0]),
    ]
