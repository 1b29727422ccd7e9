"""any of a uint8 tensor."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x.any(-1)


def get_inputs():
    return [(torch.arange(19) % 7).to(torch.uint8)]
