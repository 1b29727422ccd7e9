"""InstanceNorm2d ignores its running statistics in eval mode."""

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.m = torch.nn.InstanceNorm2d(2, track_running_stats=True)
        self.eval()

    def forward(self, x):
        return self.m(x)


def get_inputs():
    return [torch.arange(8.0).mul(1.7).sin().mul(2).reshape(1, 2, 2, 2)]
