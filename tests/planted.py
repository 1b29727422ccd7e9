"""Backends that are eager PyTorch, but for the bugs planted in them."""

import ctypes
import os
import time

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

aten = torch.ops.aten


class Planted(TorchDispatchMode):
    def __init__(self, bugs):
        super().__init__()
        self.bugs = bugs
        self.made_by = {}  # the operator behind each tensor, by its id

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        names = (argument.name for argument in func._schema.arguments)
        given = dict(zip(names, args, strict=False)) | (kwargs or {})
        op = func.overloadpacket.__name__
        source = self.made_by.get(id(args[0]), (None,))[0] if args else None

        def call(**changes):
            merged = given | changes
            return func(*[merged.pop(name) for name in list(given)[: len(args)]], **merged)

        results = (bug(op, given, source, call) for bug in self.bugs)
        result = next((result for result in results if result is not None), None)
        result = call() if result is None else result
        self.made_by[id(result)] = op, result
        return result


def divisor_ignored(op, given, source, call):
    if op == "avg_pool2d" and given.get("divisor_override"):
        return call(divisor_override=None)
    return None


def ceil_mode_ignored(op, given, source, call):
    if op == "avg_pool2d" and given.get("ceil_mode") and min(given["self"].shape[-2:]) >= 3:
        kernel = given["kernel_size"]
        return call(ceil_mode=False) if max(kernel) <= 3 else None
    return None


def alpha_ignored(op, given, source, call):
    if op == "sub" and given.get("alpha", 1) != 1:
        return call(alpha=1)
    return None


def cumsum_of_bool_raises(op, given, source, call):
    if op == "cumsum" and given["self"].dtype == torch.bool:
        raise RuntimeError("no scan of a mask")


def low_diagonal_segfaults(op, given, source, call):
    if op == "tril" and given.get("diagonal", 0) < 0:
        ctypes.string_at(0)


def half_roll_hangs(op, given, source, call):
    if op == "roll" and given["self"].dtype == torch.float16:
        time.sleep(3600)


def relu_after_tanh_dropped(op, given, source, call):
    if op == "relu" and source == "tanh":
        return given["self"].clone()
    return None


def write_through_transpose_lost(op, given, source, call):
    if op == "mul_" and source == "transpose":
        return given["self"]
    return None


def prod_keeps_narrow_integers(op, given, source, call):
    if op == "prod" and given["self"].dtype == torch.int8 and not {"dtype", "out"} & set(given):
        return call().to(torch.int8)
    return None


def sigmoid_drops_nan(op, given, source, call):
    if op == "sigmoid" and "out" not in given:
        return call().nan_to_num()
    return None


TEN = [
    divisor_ignored,
    ceil_mode_ignored,
    alpha_ignored,
    cumsum_of_bool_raises,
    low_diagonal_segfaults,
    half_roll_hangs,
    relu_after_tanh_dropped,
    write_through_transpose_lost,
    prod_keeps_narrow_integers,
    sigmoid_drops_nan,
]


def ten(model, inputs):
    with Planted(TEN):
        return model(*inputs)


def fusing(model, inputs):
    """Its fused tanh and relu gives wrong values, or raises if there is only one element."""

    def fused(op, given, source, call):
        if op == "relu" and source == "tanh" and given["self"].numel() == 1:
            raise RuntimeError("nothing to loop over")
        return relu_after_tanh_dropped(op, given, source, call)

    with Planted([fused]):
        return model(*inputs)


def after_reductions(model, inputs):
    def bug(op, given, source, call):
        is_reduced = source in ("sum", "mean", "amax", "amin", "prod")
        return call() + 1 if op == "cos" and is_reduced else None

    with Planted([bug]):
        return model(*inputs)


def copying_views(model, inputs):
    """A write through a view is lost. It declines `sub_`."""

    def bug(op, given, source, call):
        if op == "sub_":
            raise NotImplementedError(op)
        is_view = source in ("permute", "unsqueeze", "transpose", "slice")
        return given["self"] if is_view and op.endswith("_") else None

    with Planted([bug]):
        return model(*inputs)


def no_doubles(model, inputs):
    if any(x.dtype == torch.float64 for x in inputs):
        raise RuntimeError("no doubles")
    return model(*inputs)


def decomposing(model, inputs):
    """As an exporter would, it writes glu with sigmoid."""

    def glu(op, given, source, call):
        if op == "glu":
            first, second = given["self"].chunk(2, given.get("dim", -1))
            with Planted([sigmoid_drops_nan]):
                return first * second.sigmoid()
        return None

    with Planted([glu, sigmoid_drops_nan]):
        return model(*inputs)


def widening(model, inputs):
    """Its flip of float16 is float32, which its rot90 does not expect."""

    def widen(op, given, source, call):
        if op == "flip" and given["self"].dtype == torch.float16:
            return call().float()
        return None

    def rot90(op, given, source, call):
        if op == "rot90":
            with Planted([widen]):
                if given["self"].flip(0).dtype != given["self"].dtype:
                    raise TypeError("the dtype has changed")

    with Planted([widen, rot90]):
        return model(*inputs)


def lookalike(model, inputs):
    """Its glu and its sigmoid make the same mistake, each in code of its own."""

    def glu(op, given, source, call):
        if op == "glu":
            return call().nan_to_num()
        return None

    def sigmoid(op, given, source, call):
        if op == "sigmoid":
            return call().nan_to_num()
        return None

    with Planted([glu, sigmoid]):
        return model(*inputs)


def converting(model, inputs):
    """Like an importer, it has one converter for add and sub, and that forgets alpha."""

    def convert_sum(call):
        return call(alpha=1)

    def convert_rsub(call):
        return call(alpha=1)

    def dispatch(op, given, source, call):
        converter = {"add": convert_sum, "sub": convert_sum, "rsub": convert_rsub}.get(op)
        return converter(call) if converter and "alpha" in given else None

    with Planted([dispatch]):
        return model(*inputs)


def two_mistakes(model, inputs):
    """Its nn.ELU forgets alpha, and its F.elu doubles it."""
    for module in model.modules():
        module.alpha = 1.0

    def convert_elu(op, given, source, call):
        if op == "elu" and given.get("alpha", 1) != 1:
            return call(alpha=2 * given["alpha"])
        return None

    with Planted([convert_elu]):
        return model(*inputs)


def flaky(model, inputs):
    """Wrong in every third run, whatever the program."""
    outputs = model(*inputs)
    return tree_map(lambda y: (y + 1).to(y.dtype), outputs) if os.urandom(1)[0] < 85 else outputs


def sound(model, inputs):
    return model(*inputs)


def refuses_cos(model, inputs):
    def refuse(op, given, source, call):
        if op in ("cos", "cos_"):
            raise NotImplementedError("cos")

    with Planted([refuse]):
        return model(*inputs)


def crowded(model, inputs):
    """Wrong only where it is given three or more results to compute."""
    outputs = model(*inputs)
    return (outputs[0] + 1, *outputs[1:]) if isinstance(outputs, tuple) and outputs[2:] else outputs


def spreading(model, inputs):
    """Every result is wrong if the model calls tanh anywhere."""
    seen = []
    with Planted([lambda op, given, source, call: seen.append(op)]):
        outputs = model(*inputs)
    return tree_map(lambda output: output + 1, outputs) if "tanh" in seen else outputs


def write_past(tensor):
    """glibc's guard byte depends on the address, and storing that very byte would go unseen."""
    end = tensor.data_ptr() + tensor.nbytes
    ctypes.memset(end, 255 if ctypes.string_at(end, 1) == b"\0" else 0, tensor.itemsize)


def overrunning(model, inputs):
    """Its sin stores one element past the end of its result."""

    def overrun(op, given, source, call):
        if op == "sin":
            result = call()
            write_past(result)
            return result
        return None

    with Planted([overrun]):
        return model(*inputs)


def backward(model, inputs):
    """Run it with trains=true. The gradient of sin is twice what it should be."""

    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            if func.__name__ == "sin" and result.requires_grad:
                result.register_hook(lambda gradient: 2 * gradient)
            return result

    with Doubling():
        return model(*inputs)


def resized(model, inputs):
    return model(*inputs)


def resized_dynamic(model, input_sets):
    """At every size, mean divides by the count that it had at the first."""
    counts = []

    def remember(op, given, source, call):
        if op == "mean":
            counts.append(given["self"].numel() / max(call().numel(), 1))

    def reuse(op, given, source, call):
        if op == "mean":
            return call() * (given["self"].numel() / max(call().numel(), 1)) / next(stale)
        return None

    with Planted([remember]):
        outputs = [model(*input_sets[0])]
    for inputs in input_sets[1:]:
        stale = iter(counts)
        with Planted([reuse]):
            outputs.append(model(*inputs))
    return outputs


def optimising(model, inputs, level=0, unroll=False):
    """At level 2, its cumsum leaves out the last element."""

    def short_scan(op, given, source, call):
        if op == "cumsum" and level == 2:
            return call() - given["self"]
        return None

    with Planted([short_scan]):
        return model(*inputs)


optimising.options = {"level": [0, 1, 2], "unroll": [False, True]}


def _convert_binary(function, x, y):
    if not isinstance(y, torch.Tensor) or function.__name__ == "div":
        return function(x, y).to(x.dtype)
    return function(x, y).float() if function.__name__ == "matmul" else function(x, y)


def shared_converter(model, inputs):
    """One converter keeps the dtype beside a number or in a division, and makes matmul float32."""

    class Converting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func.__name__ == "div" and args[0].is_floating_point():
                raise NotImplementedError("only integers can be divided")
            if func.__name__ in ("matmul", "add", "div") and len(args) == 2 and not kwargs:
                return _convert_binary(func, *args)
            return func(*args, **kwargs or {})

    with Converting():
        return model(*inputs)


def uncast_writes(model, inputs):
    """An operator in place gives its tensor the dtype that it has out of place."""

    class Rebinding(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            name = func.__name__
            if not (name.endswith("_") and (plain := getattr(torch, name[:-1], None))):
                return func(*args, **kwargs or {})
            args[0].data = plain(*args, **kwargs or {})
            return args[0]

    with Rebinding():
        return model(*inputs)
