"""An unreduced multi-margin loss with a 0-d target."""

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x, t):
        return F.multi_margin_loss(x, t, reduction="none")


def get_inputs():
    return [torch.randn(1, 4), torch.tensor(2)]
