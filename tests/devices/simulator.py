"""A PrivateUse1 device written in Python. It tests the device path, and is not hardware.

The bytes of a device storage are those of a CPU storage, so views alias as they should, and a
kernel is the CPU's kernel on CPU views of its arguments. A process can register only one.
"""

import os
from functools import partial

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
AS_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex")
# Their default implementations look at the device, and so must be bypassed.
COMPOSITES = (
    "convolution",
    "convolution_backward",
    "_nnpack_spatial_convolution",
    "native_layer_norm",
    "native_group_norm",
)

planted = {}  # by operator: `bug(*args, **kwargs)`, which takes its place on CPU tensors
libraries = []  # a registration ends with its library


class Driver(backend_registration._DummyBackendModule):
    opened_by = None

    def is_available(self):
        """As on xpu and mps, asking opens the driver, which a later fork cannot use."""
        self.opened_by = self.opened_by or os.getpid()
        if self.opened_by != os.getpid():
            raise RuntimeError("Cannot re-initialize the device in a forked subprocess")
        return True

    def synchronize(self, device=None):
        pass

    def get_device_name(self, device=None):
        return "simulated on the CPU"

    def get_amp_supported_dtype(self):
        return [torch.float16]


def register(name):
    driver = Driver()
    backend_registration._setup_privateuseone_for_python_backend(name, driver)
    everything, operators = (
        torch.library.Library("_", "IMPL"),
        torch.library.Library("aten", "IMPL"),
    )
    libraries.extend([everything, operators])
    everything.fallback(launch, "PrivateUse1")
    operators.impl("_copy_from", copy, "PrivateUse1")
    for view in VIEWS:
        operators.impl(view, partial(getattr(aten, view).default.redispatch, AS_CPU), "PrivateUse1")
    for composite in COMPOSITES:
        operators.impl(composite, partial(launch, getattr(aten, composite).default), "PrivateUse1")
    return driver


def plant(op):
    def decorate(bug):
        planted[op] = bug
        if op is not aten.copy_.default:
            libraries[1].impl(op, partial(launch, op), "PrivateUse1")
        return bug

    return decorate


def launch(op, *args, **kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
    if "index" not in op.name() and any(x.is_cpu and x.dim() for x in tensors):
        raise RuntimeError(f"{op}: expected all tensors to be on the same device")
    hosts = {x: host_view(x) for x in tensors}
    args, kwargs = tree_map_only(torch.Tensor, hosts.get, (args, kwargs))
    args, kwargs = tree_map_only(torch.device, lambda _: torch.device("cpu"), (args, kwargs))
    # A number that stood for a tensor comes back as a number, which another overload takes.
    schema = zip(op._schema.arguments, args, strict=False)
    unwrapped = any(str(formal.type) == "Tensor" and not torch.is_tensor(x) for formal, x in schema)
    results = planted.get(op, op.overloadpacket if unwrapped else op)(*args, **kwargs)
    for x, host in hosts.items():
        if (x.shape, x.stride()) != (host.shape, host.stride()):  # `out=` was resized
            attach(x, host)
    arguments = {host: x for x, host in hosts.items()}
    return tree_map_only(
        torch.Tensor, lambda y: arguments[y] if y in arguments else device_view(y), results
    )


def copy(source, target, non_blocking=False):
    within = not (source.is_cpu or target.is_cpu)
    kernel = planted.get(aten.copy_.default) if within else None
    with torch.profiler.record_function("copy" if target.is_contiguous() else "view_copy"):
        (kernel or torch.Tensor.copy_)(host_view(target), host_view(source))
    return target


def host_view(x):
    if x.is_cpu:
        return x
    host = torch.empty(0, dtype=x.dtype, device="cpu")
    return host.set_(x.untyped_storage().host, x.storage_offset(), x.shape, x.stride())


def device_view(host):
    if host._is_zerotensor():  # it has no memory
        host = torch.zeros(host.shape, dtype=host.dtype, device="cpu")
    return attach(torch._C._acc.create_empty_tensor((0,), host.dtype), host)


def attach(x, host):
    memory = host.untyped_storage()
    device = torch.device(x.device.type, 0)
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), device, memory.nbytes()
    )
    storage.host = memory
    layout = host.storage_offset(), host.shape, host.stride()
    return aten.set_.source_Storage_storage_offset.redispatch(AS_CPU, x, storage, *layout)
