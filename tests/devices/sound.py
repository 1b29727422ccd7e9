"""A simulated device with no bugs: `-b sim,plugin=tests/devices/sound.py`.

It has no kernel for `digamma`, and falls back to the CPU the way PyTorch's own fallback does.
"""

import simulator
import torch

simulator.register("sim")


@torch.library.impl("aten::digamma", "PrivateUse1")
def digamma(x):
    (fetched,) = torch.ops.aten._to_cpu([x])
    return fetched.digamma().to(x.device)
