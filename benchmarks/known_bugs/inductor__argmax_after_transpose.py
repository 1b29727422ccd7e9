"""A whole-tensor argmax after a transpose reports the position in storage order."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return (x.t() * 2).argmax()


def get_inputs():
    return [torch.tensor([[0.0, 1.0, 9.0], [3.0, 4.0, 5.0]])]
