"""A simulated Ascend card with four planted bugs: `-b npu,plugin=tests/devices/faulty_npu.py`."""

from types import SimpleNamespace

import simulator
import torch
from simulator import aten, plant

ND, FRACTAL_NZ = 2, 29

driver = simulator.register("npu")
driver.conv, driver.matmul = SimpleNamespace(allow_hf32=True), SimpleNamespace(allow_hf32=True)
driver.config = SimpleNamespace(allow_internal_format=False)  # as on an Ascend 910B

library = torch.library.Library("npu", "DEF")
library.define("npu_format_cast(Tensor self, int acl_format) -> Tensor")
library.define("get_npu_format(Tensor self) -> int")


@torch.library.impl(library, "get_npu_format", "PrivateUse1")
def get_npu_format(x):
    return getattr(x.untyped_storage(), "format", ND)


@torch.library.impl(library, "npu_format_cast", "PrivateUse1")
def npu_format_cast(x, code):
    """Bug: FRACTAL_NZ loses the last column of a tile that is not full."""
    code = code if driver.config.allow_internal_format else ND
    host = simulator.host_view(x).clone()
    if code == FRACTAL_NZ and host.shape[-1] % 16:
        host[..., -1] = 0
    cast = simulator.device_view(host)
    cast.untyped_storage().format = code
    return cast


@plant(aten.aminmax.default)
def aminmax(x, **options):
    """Right. Without a kernel of its own it would reach the overload below."""
    return torch.aminmax(x, **options)


@plant(aten.aminmax.out)
def aminmax_out(x, *, min, max, **options):
    """Bug: the two results change places."""
    torch.aminmax(x, **options, out=(max, min))
    return min, max


@plant(aten.repeat_interleave.Tensor)
def repeat_interleave(repeats, **options):
    """Bug: the indices for a tensor of repeats come out in reverse."""
    return torch.repeat_interleave(repeats, **options).flip(0)


@plant(aten.copy_.default)
def copy_(target, source):
    """Bug: a copy into a view with gaps leaves out its last element."""
    span = sum((size - 1) * step for size, step in zip(target.shape, target.stride(), strict=True))
    if not target.numel() or span < target.numel():
        return target.copy_(source)
    last = (-1,) * target.dim()
    kept = target[last].clone()
    target.copy_(source)[last] = kept
    return target
