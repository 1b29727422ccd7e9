"""A view that changes nothing becomes its base, so resize_ after a graph break reshapes both."""

import torch


class Model(torch.nn.Module):
    fullgraph = False

    def forward(self, x):
        base = x + 1
        view = base.view(-1)
        torch._dynamo.graph_break()
        view.resize_(2)
        return base, view


def get_inputs():
    return [torch.randn(6)]
