"""nn.LayerNorm without affine parameters makes the importer call ones_like on a tuple."""

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.m = torch.nn.LayerNorm(4, elementwise_affine=False)

    def forward(self, x):
        return self.m(x)


def get_inputs():
    return [torch.arange(8.0).mul(1.7).sin().mul(2).reshape(2, 4)]
