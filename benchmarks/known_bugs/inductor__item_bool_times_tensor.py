"""A flag read with .item() multiplies a tensor, and the backward code lacks it."""

import torch


class Model(torch.nn.Module):
    def forward(self, flag, x):
        return x * flag.item()


def get_inputs():
    return [torch.tensor(True), torch.randn(3, requires_grad=True)]
