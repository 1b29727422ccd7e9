"""The parts of Relax whose names differ between TVM 0.25 and 0.27."""

from typing import Any

from tvm import ir, relax, tirx

Constant = getattr(ir, "GenericConst", None) or relax.Constant
TensorType = getattr(relax, "TensorStructInfo", relax.TensorType)
# The older version wraps a number or a string in a node of Relax's own.
_WRAPPERS = (ir.StringImm,) if hasattr(ir, "StringImm") else (relax.StringImm, relax.PrimValue)


def is_scalar(node: Any) -> bool:
    """Return whether a node holds a number or a string as its `value`."""
    return isinstance(node, (tirx.IntImm, tirx.FloatImm, *_WRAPPERS))


def type_of(expression: Any) -> Any:
    return expression.ty if TensorType is relax.TensorType else expression.struct_info


def dtype_of(tensor_type: Any) -> Any:
    """Return the dtype of a tensor, or None if Relax does not know it."""
    return getattr(tensor_type.dtype, "dtype", tensor_type.dtype) or None


def tensor_of(constant: Any) -> Any:
    return constant.value if hasattr(ir, "GenericConst") else constant.data
