"""Folding patches that come from a permute and a reshape writes to the wrong places."""

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x):
        patches = x.transpose(1, 3).reshape(1, -1, 4)
        return F.fold(patches, (4, 4), 3, padding=1, stride=2)


def get_inputs():
    return [torch.arange(4.0 * 4 * 9 * 32).mul(1.7).sin().reshape(4, 4, 9, 32)]
