"""Makes Triton's interpreter compute as a GPU does, where it would differ or has nothing.

The interpreter holds each value in a NumPy array. NumPy has no bfloat16, so those are held as bits.
"""

from collections.abc import Callable
from typing import Any

# The functions of libdevice that Inductor calls. Torch has most of them under the same name.
SAME_IN_TORCH = (
    "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1"
    " floor fmod hypot isinf isnan lgamma log log10 log1p log2 pow rsqrt signbit sin sinh sqrt tan"
    " tanh trunc"
)


class KernelAssertionError(AssertionError):
    """A kernel's own check has failed, as it would have on a GPU."""


def gpu_arithmetic(set_attribute: Callable[[object, str, object], None]) -> None:
    import numpy as np
    import triton.language as tl
    from triton.runtime.interpreter import ASTTransformer, ReduceOps, ScanOps, interpreter_builder

    def check(condition: Any, message: str) -> None:
        if not condition:
            raise KernelAssertionError(message)

    def atomic(kind: Any, *operands: Any) -> Any:
        # The interpreter reads these arrays without regard to their strides.
        *handles, order, scope = operands
        dense = (type(x)(np.ascontiguousarray(x.data), x.dtype) for x in handles)
        return update(kind, *dense, order, scope)

    update = interpreter_builder.create_atomic_rmw
    methods = {
        "cast_impl": lambda x, kind: as_handle(as_array(x), kind.scalar),
        "get_bf16": lambda number: as_handle(np.array([number]), tl.bfloat16),
        "binary_op": binary,
        "create_minnumf": lambda x, y: binary(x, y, np.fmin),  # these two ignore a NaN
        "create_maxnumf": lambda x, y: binary(x, y, np.fmax),
        "create_fma": lambda *operands: libdevice("", "", "__nv_fma", operands, operands[0].dtype),
        "create_extern_elementwise": libdevice,
        "create_assert": check,
        "create_atomic_rmw": atomic,
    }
    for name, method in methods.items():
        set_attribute(interpreter_builder, name, method)
    # The interpreter combines one element at a time, which is slow and rounds unlike a GPU.
    set_attribute(ReduceOps, "generic_reduce", reduce_in_a_tree)
    set_attribute(ScanOps, "generic_scan", scan_in_a_tree)
    set_attribute(ASTTransformer, "visit_UnaryOp", with_elementwise_not)


def with_elementwise_not(transformer: Any, node: Any) -> Any:
    """Triton's `not` negates each element, where the interpreter takes a whole block for true."""
    import ast

    node = transformer.generic_visit(node)
    if not isinstance(node.op, ast.Not):
        return node
    negate = "lambda x: x.__not__() if isinstance(x, tl.tensor) else not x"
    return ast.Call(ast.parse(negate, mode="eval").body, [node.operand], [])


def as_array(handle: Any) -> Any:
    is_bits = handle.dtype.scalar.is_bf16()
    return (handle.data.astype("uint32") << 16).view("float32") if is_bits else handle.data


def as_handle(array: Any, kind: Any) -> Any:
    """Return an array as a value of the interpreter, rounded to the nearest of the type."""
    import torch
    from triton.runtime.interpreter import TensorHandle, _get_np_dtype

    if kind.is_bf16():
        array = torch.tensor(array.copy()).bfloat16().view(torch.uint16).numpy()
    return TensorHandle(array.astype(_get_np_dtype(kind)), kind)


def binary(x: Any, y: Any, function: Any) -> Any:
    import triton.language as tl

    if x.dtype.scalar.is_int1():  # it wraps around, where NumPy's True + True is True
        return as_handle(function(x.data.astype("int8"), y.data.astype("int8")) & 1, tl.int1)
    result = function(as_array(x), as_array(y))
    return as_handle(result, tl.int1 if result.dtype == bool else x.dtype.scalar)


def libdevice(library: str, path: str, symbol: str, operands: Any, kind: Any, *_: bool) -> Any:
    """Compute a function of NVIDIA's libdevice in double precision. Triton has checked types."""
    import numpy as np
    import torch

    functions: dict[str, Any] = {name: getattr(torch, name) for name in SAME_IN_TORCH.split()}
    functions |= {
        name: getattr(torch.special, f"bessel_{name}") for name in ("j0", "j1", "y0", "y1")
    }
    functions |= dict(cyl_bessel_i0=torch.i0, cyl_bessel_i1=torch.special.i1, powi=torch.pow)
    functions |= dict(nearbyint=torch.round, llrint=torch.round, erfcx=torch.special.erfcx)
    functions |= dict(fma=lambda x, y, z: x * y + z, fmul_rn=torch.mul, dmul_rn=torch.mul)
    name, arrays = symbol.removeprefix("__nv_"), list(map(as_array, operands))
    # These depend on the operands' own types.
    if name.startswith(("ldexp", "nextafter")):
        return as_handle(getattr(np, name.removesuffix("f"))(*arrays), kind.scalar)
    function = functions.get(name) or functions[name[:-1]]  # a last letter names the precision
    result = function(*(torch.from_numpy(array.astype("float64")) for array in arrays))
    return as_handle(result.numpy(), kind.scalar)


def reduce_in_a_tree(self: Any, blocks: Any) -> Any:
    """Combine neighbours until one is left. A block's sizes are powers of two."""
    blocks, axis = self.unravel(blocks, self.axis)
    while (size := blocks[0].handle.data.shape[axis]) > 1:
        even, odd = (taken(self, blocks, range(first, size, 2), axis) for first in (0, 1))
        blocks = combined(self, even, odd)
    return blocks if self.keep_dims else taken(self, blocks, 0, axis)


def scan_in_a_tree(self: Any, blocks: Any) -> Any:
    """Combine each element with the one before it, then two before it, then four, and so on."""
    import numpy as np

    shape = blocks[0].handle.data.shape
    position, step = np.indices(shape)[self.axis], 1
    while step < shape[self.axis]:
        earlier = taken(self, blocks, range(-step, shape[self.axis] - step), self.axis)
        blocks = [
            self.to_tensor(np.where(position < step, old.handle.data, new.handle.data), old.dtype)
            for old, new in zip(blocks, combined(self, earlier, blocks), strict=True)
        ]
        step *= 2
    return blocks


def taken(operation: Any, blocks: Any, indices: range | int, axis: int) -> list[Any]:
    return [operation.to_tensor(x.handle.data.take(indices, axis), x.dtype) for x in blocks]


def combined(operation: Any, left: Any, right: Any) -> Any:
    results = operation.combine_fn(*left, *right)
    return results if isinstance(results, tuple) else (results,)
