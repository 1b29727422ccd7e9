"""Hand-written attention whose key is permuted, not just transposed, is fused as if transposed."""

import torch


class Model(torch.nn.Module):
    def forward(self, q, k, v):
        scores = torch.matmul(q, k.permute(0, 2, 3, 1)) * 0.5
        return torch.matmul(scores.softmax(-1), v)


def get_inputs():
    return [torch.arange(36.0).mul(c).sin().reshape(1, 3, 3, 4) for c in (1.7, 0.9, 2.3)]
