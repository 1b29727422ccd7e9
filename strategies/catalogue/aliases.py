"""Normalises the names of operators and dtypes that users type. It does not import torch."""

from strategies.errors import unknown_name

_DTYPES = {
    "float32": ("float", "fp32", "f32", "single"),
    "float64": ("double", "fp64", "f64"),
    "float16": ("half", "fp16", "f16"),
    "bfloat16": ("bf16",),
    "int64": ("long", "i64"),
    "int32": ("int", "i32"),
    "int16": ("short", "i16"),
    "int8": ("char", "i8"),
    "uint8": ("byte", "u8"),
    "bool": ("boolean",),
    "complex64": ("cfloat",),
    "complex128": ("cdouble",),
}
DTYPES = tuple(_DTYPES)
_CANONICAL = {alias: name for name, aliases in _DTYPES.items() for alias in (name, *aliases)}
_NAMESPACES = {"torch", "nn", "functional", "f", "ops", "aten", "tensor", "linalg", "special"}


def fold(name: str) -> str:
    """Reduce an operator's name to a form that ignores namespaces, case and underscores.

    `F.avg_pool2d`, `AvgPool2d` and `aten::avg_pool2d.default` all become "avgpool2d".
    """
    parts = name.strip().lower().removesuffix("()").replace("::", ".").split(".")
    if parts[-2:-1] == ["fft"]:  # That is a namespace, and also an operator.
        del parts[-2]
    return next((part for part in parts if part not in _NAMESPACES), "").replace("_", "")


def dtype(name: str) -> str:
    """Return the canonical name of a dtype, such as "float16" for "fp16" or "torch.half"."""
    short = name.strip().lower().rpartition(".")[2]
    if short not in _CANONICAL:
        raise unknown_name("dtype", name, _CANONICAL, f"The dtypes are {', '.join(_DTYPES)}.")
    return _CANONICAL[short]
