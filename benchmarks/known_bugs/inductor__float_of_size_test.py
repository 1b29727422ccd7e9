"""float() of a test on the remainder of a dynamic size fails to compile."""

import torch

EXTRA_SIZES = (0, 1, 4)


class Model(torch.nn.Module):
    def forward(self, x):
        return x * float(x.size(0) % 3 == 0)


def get_inputs(extra=0):
    return [torch.arange(3.0 + extra)]
