"""A step size read with .item() goes stale in a loop that breaks the graph."""

import torch


def update(w, g, avg, count):
    count.add_(1)
    avg.mul_(0.5).addcmul_(g, g, value=0.5)
    n = count.item()
    scale = (avg.sqrt() / (1 - 0.5**n) ** 0.5).add_(1e-3)
    w.addcdiv_(g, scale, value=-0.1 / (1 - 0.8**n))


class Model(torch.nn.Module):
    fullgraph = False

    def forward(self, w, g):
        w, avg, count = w.clone(), torch.zeros_like(w), torch.zeros(())
        for _ in range(5):
            update(w, g, avg, count)
        return w


def get_inputs():
    return [torch.randn(4), torch.randn(4)]
