"""TVM's two PyTorch importers, called as `tvm-fx` and `tvm-export` call them."""

import torch
from torch import Tensor, nn
from tvm import ir
from tvm.relax.frontend.torch import from_exported_program, from_fx


def to_relax(
    model: nn.Module, inputs: list[Tensor], importer: str, keep_params: bool = False
) -> ir.IRModule:
    """Import the model into Relax. The inputs must be compact, and must not share a storage."""
    if importer == "fx":
        types = [(x.shape, str(x.dtype).removeprefix("torch.")) for x in inputs]
        return from_fx(torch.fx.symbolic_trace(model), types, keep_params_as_input=keep_params)
    exported = torch.export.export(model, tuple(inputs))
    return from_exported_program(exported, keep_params_as_input=keep_params)
