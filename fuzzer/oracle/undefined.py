"""The elements of one operator's result for which PyTorch promises nothing."""

import torch
from torch import Tensor

from fuzzer.oracle.accuracy import BLENDING, SUMS
from fuzzer.oracle.aten import AtenCall, is_inexact, names, tensors_in
from strategies.eager.interpreter import shares_storage

UNINITIALISED = names("empty empty_like empty_permuted empty_strided new_empty new_empty_strided")
_MAY_OVERFLOW = names("""
    abs add addbmm addcmul addmm addmv addr baddbmm bmm convolution cumprod cumsum dot
    floor_divide div index_add index_put linalg_cross mm mul mv nansum neg pow prod rsub scatter
    scatter_add scatter_reduce sub sum trace
""")
_LEFT_SHIFTS = names("bitwise_left_shift ilshift lshift")
_RIGHT_SHIFTS = names("bitwise_right_shift irshift rshift")
_DIVISIONS = names("div floor_divide fmod remainder")
# IEEE 754 says where these make NaN of Inf. Elsewhere that depends on the formula.
_BASIC = SUMS | names("add cumprod div mul prod rsub sub")
_SCALED_PRODUCTS = names("addbmm addmm addmv addr baddbmm")
_SCATTERING = names("index_copy index_put index_put_impl max_unpool2d max_unpool3d put scatter")


def undefined(call: AtenCall, result: Tensor) -> Tensor | None:
    """A mask that broadcasts to the result, or `None` if all of it is defined."""
    given = call.arguments
    if call.name in ("to_copy", "copy"):
        return _cast_out_of_range(torch.as_tensor(given.get("src", given["self"])), result.dtype)
    if call.name == "topk" and given.get("sorted") is False:
        return torch.tensor(given["k"] > 1)
    if call.name in ("bucketize", "searchsorted") and given.get("sorter") is None:
        edges: Tensor = given["boundaries" if call.name == "bucketize" else "sorted_sequence"]
        return ~(edges[..., :-1] <= edges[..., 1:]).all()
    if call.name.startswith("upsample_bi") and result.dtype == torch.uint8:
        return torch.tensor(True)  # each kernel has its own fixed-point weights
    if call.name.startswith("scaled_dot_product") and "query" in given:
        # Whether a row of scores that holds NaN or Inf gives NaN or zeros is up to the kernel.
        return torch.tensor(not all(given[name].isfinite().all() for name in ("query", "key")))
    if call.name.startswith(BLENDING) and _has_nonfinite(call):
        return torch.tensor(True)  # a neighbour of weight zero may or may not be multiplied in
    if call.name == "convolution" and _has_nonfinite(call):
        return result.isfinite()  # a kernel may multiply by the zeros that it pads or dilates with
    if call.name in _SCALED_PRODUCTS and given.get("alpha") == 0 and _has_nonfinite(call):
        # Only `beta=0` is documented to keep out NaN. BLAS happens to skip the product too.
        return torch.tensor(not all(factor.isfinite().all() for factor in call.operands[1:3]))
    if call.name == "linspace" and not is_inexact(result.dtype):
        # Eager truncates the ends first, which its documented formula does not.
        return torch.tensor(any(bool(given[end] % 1) for end in ("start", "end")))
    if call.name in ("sign", "sgn"):
        return call.operands[0].isnan()  # eager's 0 is not documented, and NumPy gives NaN
    if call.name.startswith(("multi_margin", "multilabel_margin")) and _has_nonfinite(call):
        return torch.tensor(True)  # eager's max(0, NaN) is 0 here, and NaN everywhere else
    if call.name == "lerp" and _has_nonfinite(call):
        return ~result.isfinite()  # eager leaves the documented formula for weights from 0.5 on
    if call.name == "prod" and result.is_floating_point():
        return _leaves_the_range_in_some_order(call, result)
    if call.name in _LEFT_SHIFTS | _RIGHT_SHIFTS:
        return _shift_out_of_range(call, result)
    if call.name in _SCATTERING and not any(map(given.get, ("accumulate", "reduce"))):
        return _contested(call, result) if result.numel() else None
    if "dtype" in given and call.name in _MAY_OVERFLOW:  # a reduction casts its operand first
        cast = _cast_out_of_range(given["self"], result.dtype)
        if cast is not None and cast.any():
            return cast.any()
    if call.name in _MAY_OVERFLOW and _is_signed_integer(result.dtype):
        return _overflowed(call, result)
    floors = call.name in ("floor_divide", "remainder") or given.get("rounding_mode") == "floor"
    if floors and result.is_floating_point() and (underflows := _underflowed(call, result)).any():
        return underflows
    is_basic = call.name in _BASIC and not given.get("rounding_mode")
    return None if is_basic else _made_of_inf(call, result)


def has_write_conflict(call: AtenCall) -> bool:
    """Whether the call writes to an address twice, or to one that it reads for another element."""
    for target in call.written:
        if not target.is_contiguous() and addresses(target).unique().numel() < target.numel():
            return True
        for operand in call.operands:
            if _may_collide(operand, target):
                read, written = addresses(operand), addresses(target)
                in_step = call.name == "copy" or call.operator.is_pointwise
                if in_step and read.flatten().equal(written.flatten()):
                    continue
                if torch.isin(read, written).any():
                    return True
    return False


def misuse(call: AtenCall) -> str | None:
    """What is wrong with the call, which eager does not check."""
    given = call.arguments
    if call.name.startswith("embedding_bag") and "offsets" in given:
        offsets = given["offsets"]
        if given.get("include_last_offset") and offsets[-1] != len(given["indices"]):
            return "its last offset is not the number of indices"
        return "its offsets go back" if (offsets.diff() < 0).any() else None
    if call.name.startswith("scaled_dot_product") and "key" in given:
        is_uneven = given["key"].shape[-2] != given["value"].shape[-2]
        return "its keys and values differ in number" if is_uneven else None
    if call.name == "nll_loss_forward" and given["self"].dim() == given["target"].dim():
        return "it has a batch of targets for one sample"
    return "it divides the least integer by -1" if _traps(call) else None


def _traps(call: AtenCall) -> bool:
    if call.name not in _DIVISIONS or (
        call.name == "div" and "rounding_mode" not in call.arguments
    ):
        return False
    dividend, divisor = (torch.as_tensor(call.arguments[name]) for name in ("self", "other"))
    if is_inexact(divisor.dtype) or not _is_signed_integer(dividend.dtype):
        return False
    return bool(((dividend == torch.iinfo(dividend.dtype).min) & (divisor == -1)).any())


def addresses(tensor: Tensor) -> Tensor:
    """Where each element lies in its storage."""
    count = tensor.untyped_storage().nbytes() // tensor.itemsize
    layout = tensor.shape, tensor.stride(), tensor.storage_offset()
    return torch.arange(count).as_strided(*layout).contiguous()


def _has_nonfinite(call: AtenCall) -> bool:
    return not all(operand.isfinite().all() for operand in call.operands)


def _made_of_inf(call: AtenCall, result: Tensor) -> Tensor | None:
    """The NaNs that eager's formula makes of Inf, where another may reach the limit."""
    if not result.isnan().any() or not any(operand.isinf().any() for operand in call.operands):
        return None
    tamed = call.map(lambda t: t.nan_to_num(torch.nan, 1, -1)).evaluate()
    return result.isnan() & ~next((t for t in tamed if t.shape == result.shape), result).isnan()


def _underflowed(call: AtenCall, result: Tensor) -> Tensor:
    """A negative quotient that is too small to hold floors to -1, or to -0 once it is rounded."""
    a, b = (torch.as_tensor(call.arguments[key], dtype=torch.float64) for key in ("self", "other"))
    quotient = a / b
    return (quotient < 0) & (quotient > -torch.finfo(result.dtype).tiny)


def _may_collide(operand: Tensor, target: Tensor) -> bool:
    return operand is not target and shares_storage(operand, target)


def _is_signed_integer(dtype: torch.dtype) -> bool:
    return dtype.is_signed and not is_inexact(dtype)


def _cast_out_of_range(source: Tensor, dtype: torch.dtype) -> Tensor | None:
    if is_inexact(dtype) or dtype in (torch.bool, source.dtype):
        return None
    if not is_inexact(source.dtype):  # unsigned integers wrap around, by definition
        return source.to(dtype).long() != source.long() if dtype.is_signed else None
    info, whole = torch.iinfo(dtype), source.real.double().trunc()
    return ~((whole >= float(info.min)) & (whole < float(info.max + 1)))


def _leaves_the_range_in_some_order(call: AtenCall, result: Tensor) -> Tensor:
    """The large factors of a product may overflow, or the small ones vanish, before they meet."""
    factors, info = call.arguments["self"].double().abs(), torch.finfo(result.dtype)
    factors = factors.where(factors.isfinite() & (factors > 0), 1)
    large, small = (
        call.without_outs().having(self=part, dtype=torch.float64).run()
        for part in (factors.clamp(min=1), factors.clamp(max=1))
    )
    found: Tensor = (large > info.max) | (small < info.tiny)
    return found


def _overflowed(call: AtenCall, result: Tensor) -> Tensor:
    indices = tensors_in(map(call.arguments.get, ("index", "indices")))
    wide = call.map(lambda t: t.to(torch.float64, copy=True), except_for=indices)
    true = wide.having(dtype=torch.float64).evaluate()[0]
    # Wrapping around moves a result by the whole range, far more than float64 can be off.
    return ~((true - result).abs() < torch.iinfo(result.dtype).max)


def _shift_out_of_range(call: AtenCall, result: Tensor) -> Tensor:
    value, count = (torch.as_tensor(call.arguments[name]).double() for name in ("self", "other"))
    info = torch.iinfo(result.dtype)
    found = (count < 0) | (count >= info.bits)
    if call.name in _LEFT_SHIFTS and result.dtype.is_signed:
        return found | ((value * 2**count - result).abs() >= info.max)
    return found


def _contested(call: AtenCall, result: Tensor) -> Tensor | None:
    """Where different values are written to one index, any of them may stay."""
    given, positions = call.arguments, torch.arange(result.numel()).view(result.shape)
    match call.name:
        case "index_put" | "index_put_impl":
            values, targets = given["values"], torch.ops.aten.index(positions, given["indices"])
        case "index_copy":
            targets = positions.index_select(given["dim"], given["index"])
            values = given["source"].reshape(targets.shape)
        case "put":
            values, targets = given["source"].flatten(), positions.take(given["index"].flatten())
        case "scatter" if "src" in given and given["index"].numel() > 1:
            values = given["src"][tuple(map(slice, given["index"].shape))]
            targets = positions.gather(given["dim"], given["index"])
        case "max_unpool2d" | "max_unpool3d":
            first = -len(given["output_size"])
            values = given["self"].flatten(first)
            targets = positions.flatten(first).gather(-1, given["indices"].flatten(first))
        case _:
            return None
    stayed, written = result.flatten()[targets], values.to(result.dtype)
    lost = (stayed != written) & ~(stayed.isnan() & written.isnan())
    return torch.isin(positions, targets.expand(lost.shape)[lost])
