"""Writes whose result depends on the order in which a kernel visits the elements."""

import torch
from torch import Tensor

from strategies.eager.interpreter import shares_storage
from strategies.semantics.call import AtenCall


def has_write_conflict(call: AtenCall) -> bool:
    """Whether the call writes to an address twice, or to one that it reads for another element."""
    for target in call.written:
        if not target.is_contiguous() and addresses(target).unique().numel() < target.numel():
            return True
        for operand in call.operands:
            if operand is not target and shares_storage(operand, target):
                read, written = addresses(operand), addresses(target)
                in_step = call.name == "copy" or call.operator.is_pointwise
                if in_step and read.flatten().equal(written.flatten()):
                    continue
                if torch.isin(read, written).any():
                    return True
    return False


def addresses(tensor: Tensor) -> Tensor:
    """Where each element lies in its storage."""
    count = tensor.untyped_storage().nbytes() // tensor.itemsize
    layout = tensor.shape, tensor.stride(), tensor.storage_offset()
    return torch.arange(count).as_strided(*layout).contiguous()
