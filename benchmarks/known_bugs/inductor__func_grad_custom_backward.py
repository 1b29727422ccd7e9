"""Under torch.func.grad, the backward of an autograd.Function gives way to the true derivative."""

import torch


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x * 1

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.func.grad(lambda t: Reverse.apply(t).square().sum())(x)


def get_inputs():
    return [torch.tensor([0.5, -1.0, 2.0])]
