"""The elements of one operator's result for which PyTorch promises nothing."""

from collections.abc import Callable

import torch
from torch import Tensor

from fuzzer.oracle.call import Call, is_inexact, names

Finder = Callable[[Tensor], Tensor | bool]
"""Given a result, which of its elements are undefined."""

_UNINITIALISED = names("empty empty_like empty_permuted empty_strided new_empty new_empty_strided")
_MAY_OVERFLOW = names("""
    abs add addbmm addcmul addmm addmv addr baddbmm bmm convolution cumprod cumsum dot
    floor_divide div index_add index_put mm mul mv nansum neg pow prod rsub scatter scatter_add
    scatter_reduce sub sum trace
""")
_LEFT_SHIFTS = names("bitwise_left_shift ilshift lshift")
_RIGHT_SHIFTS = names("bitwise_right_shift irshift rshift")
_DIVISIONS = names("div floor_divide fmod remainder")
_INDICES = ("index", "indices")


def undefined(call: Call) -> list[Finder]:
    """Take note of a call's operands before it runs."""
    return [finder for rule in _RULES if (finder := rule(call))]


def overlaps(call: Call) -> bool:
    """Whether the call writes to an address twice, or to one that it reads for another element."""
    for target in call.written:
        if not target.is_contiguous() and len(addresses(target).unique()) < target.numel():
            return True
        for operand in call.operands:
            if _may_collide(operand, target):
                read, written = addresses(operand), addresses(target)
                in_step = call.name == "copy" or torch.Tag.pointwise in call.operator.tags
                if in_step and read.numel() == written.numel() and read.equal(written):
                    continue
                if torch.isin(read, written).any():
                    return True
    return False


def traps(call: Call) -> bool:
    """Whether the call divides the least integer by -1, which kills many a process."""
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
    return torch.arange(count).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _may_collide(operand: Tensor, target: Tensor) -> bool:
    return operand is not target and operand.untyped_storage() is target.untyped_storage()


def _is_signed_integer(dtype: torch.dtype) -> bool:
    return dtype.is_signed and not is_inexact(dtype)


def _arbitrary(call: Call) -> Finder | None:
    is_random = torch.Tag.nondeterministic_seeded in call.operator.tags
    # Attention, recurrent layers and rrelu carry the tag even where they draw nothing.
    if call.name in _UNINITIALISED:
        return lambda result: True
    if is_random:
        state = torch.get_rng_state()
        own = call.arguments.get("generator") is not None
        return lambda result: own or not torch.get_rng_state().equal(state)
    if call.name == "mode":  # the index of any of the equal elements
        return lambda result: result.dtype == torch.int64
    return None


def _cast_out_of_range(call: Call) -> Finder | None:
    if call.name not in ("to_copy", "copy"):
        return None
    source = torch.as_tensor(call.arguments["src" if call.name == "copy" else "self"])

    def find(result: Tensor) -> Tensor | bool:
        if is_inexact(result.dtype) or result.dtype in (torch.bool, source.dtype):
            return False
        if not is_inexact(source.dtype):  # unsigned integers wrap around, by definition
            return result.dtype.is_signed and result.long() != source.long()
        info, whole = torch.iinfo(result.dtype), source.real.double().trunc()
        return ~((whole >= float(info.min)) & (whole < float(info.max + 1)))

    return find


def _signed_overflow(call: Call) -> Finder | None:
    if call.name not in _MAY_OVERFLOW:
        return None
    dtype = call.arguments.get("dtype")
    if is_inexact(dtype) if dtype else any(is_inexact(t.dtype) for t in call.operands):
        return None
    indices = {name: call.arguments.get(name) for name in _INDICES}
    wide = call.map(lambda t: t.to(torch.float64, copy=True)).having(dtype=torch.float64, **indices)

    def find(result: Tensor) -> Tensor | bool:
        if not _is_signed_integer(result.dtype):
            return False
        # Wrapping around moves a result by the whole range, far more than float64 can be off.
        return ~((wide.evaluate()[0] - result).abs() < torch.iinfo(result.dtype).max)

    return find


def _shift_out_of_range(call: Call) -> Finder | None:
    if call.name not in _LEFT_SHIFTS | _RIGHT_SHIFTS:
        return None
    value, count = (torch.as_tensor(call.arguments[name]).double() for name in ("self", "other"))

    def find(result: Tensor) -> Tensor:
        info = torch.iinfo(result.dtype)
        found = (count < 0) | (count >= info.bits)
        if call.name in _LEFT_SHIFTS and info.min:
            return found | ((value * 2**count - result).abs() >= info.max)
        return found

    return find


def _contested_writes(call: Call) -> Finder | None:
    """Where different values are written to one index, any of them may stay."""
    given = call.arguments
    if given.get("accumulate") or given.get("reduce"):
        return None
    locate: Callable[[Tensor], Tensor]
    match call.name:
        case "index_put" | "index_put_impl":
            values, locate = given["values"], lambda at: torch.ops.aten.index(at, given["indices"])
        case "index_copy":
            values = given["source"]
            locate = lambda at: at.index_select(given["dim"], given["index"])  # noqa: E731
        case "put":
            values, locate = given["source"].flatten(), lambda at: at.take(given["index"].flatten())
        case "scatter" if "src" in given and given["index"].numel():
            window = tuple(map(slice, given["index"].shape))[: given["src"].dim()]
            values, locate = (
                given["src"][window],
                lambda at: at.gather(given["dim"], given["index"]),
            )
        case "max_unpool2d" | "max_unpool3d":
            first = -len(given["output_size"])
            values, index = given["self"].flatten(first), given["indices"].flatten(first)
            locate = lambda at: at.flatten(first).gather(-1, index)  # noqa: E731
        case _:
            return None

    def find(result: Tensor) -> Tensor:
        targets = locate(torch.arange(result.numel()).view(result.shape))
        stayed, written = result.flatten()[targets], values.to(result.dtype)
        lost = (stayed != written) & ~(stayed.isnan() & written.isnan())
        found = torch.zeros(result.numel(), dtype=torch.bool)
        found[targets.expand(lost.shape)[lost]] = True
        return found.view(result.shape)

    return find


_RULES = (_arbitrary, _cast_out_of_range, _signed_overflow, _shift_out_of_range, _contested_writes)
