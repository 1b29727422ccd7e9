"""TVM's two PyTorch importers, by name."""

from torch import Tensor, nn
from tvm import ir

from fuzzer.backends.builtin import tvm_export, tvm_fx


def to_relax(
    model: nn.Module, inputs: list[Tensor], importer: str, keep_params: bool = False
) -> ir.IRModule:
    """Import the model into Relax as `tvm-fx` or `tvm-export` does."""
    return (tvm_fx if importer == "fx" else tvm_export).to_relax(model, [inputs], keep_params)
