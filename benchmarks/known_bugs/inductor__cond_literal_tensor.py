"""A branch of torch.cond makes a 2-d tensor from a literal, which its kernel then does not get."""

import torch


class Model(torch.nn.Module):
    def forward(self, flag, x):
        def shifted(t):
            return t + torch.tensor([[0.5, 1.0], [2.0, 3.0]])

        return torch.cond(flag, shifted, lambda t: t * 2, (x,))


def get_inputs():
    return [torch.tensor(True), torch.randn(2, 2)]
