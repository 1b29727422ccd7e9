"""Resolves the spellings of an operator without the catalogue, which needs torch.

Most spellings differ from the operator's name only in case, underscores and namespace, which
`aliases.fold` removes. The rest are listed here, and a test holds the list to the catalogue.
"""

from collections.abc import Collection, Iterable

from strategies.catalogue.aliases import fold

_OTHER_NAMES = {
    "abs": "absolute",
    "acos": "arccos",
    "acosh": "arccosh",
    "asin": "arcsin",
    "asinh": "arcsinh",
    "atan": "arctan",
    "atan2": "arctan2",
    "atanh": "arctanh",
    "batch_norm": "BatchNorm1d BatchNorm2d BatchNorm3d",
    "binary_cross_entropy": "BCELoss",
    "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
    "cat": "concat concatenate",
    "circular_pad": "CircularPad1d CircularPad2d CircularPad3d",
    "clamp": "clip",
    "col2im": "fold",
    "cross_entropy": "CrossEntropyLoss",
    "div": "divide true_divide",
    "dot": "vdot",
    "expand": "broadcast_to",
    "ge": "greater_equal",
    "gt": "greater",
    "instance_norm": "InstanceNorm1d InstanceNorm2d InstanceNorm3d",
    "interpolate": "Upsample UpsamplingNearest2d",
    "inverse": "inv",
    "kl_div": "KLDivLoss",
    "le": "less_equal",
    "lgamma": "gammaln",
    "lt": "less",
    "movedim": "moveaxis",
    "mul": "multiply",
    "ne": "not_equal",
    "neg": "negative",
    "nonzero": "argwhere",
    "outer": "ger",
    "pad": "constant_pad_nd ConstantPad1d ConstantPad2d ConstantPad3d"
    " ZeroPad1d ZeroPad2d ZeroPad3d",
    "reflection_pad": "ReflectionPad1d ReflectionPad2d ReflectionPad3d",
    "replication_pad": "ReplicationPad1d ReplicationPad2d ReplicationPad3d",
    "reshape_as": "view_as",
    "sigmoid": "expit",
    "sign": "sgn",
    "sub": "subtract",
    "tensor": "as_tensor",
    "to": "bfloat16 bool byte char cpu double float half int long short",
    "transpose": "swapaxes swapdims",
    "trunc": "fix",
    "vstack": "row_stack",
}
_RANKS = ("", "1d", "2d", "3d")
_BY_OTHER_NAME = {fold(name): op for op, names in _OTHER_NAMES.items() for name in names.split()}
# Names whose meaning depends on their namespace: `Tensor.unfold` is the operator `unfold`.
_BY_QUALIFIED_NAME = {
    **dict.fromkeys(("f.unfold", "functional.unfold", "nn.unfold"), "im2col"),
    "linalg.norm": "matrix_norm",
}


def operator_named(spelling: str, operators: Iterable[str]) -> str | None:
    """Return the operator that a spelling such as `nn.BatchNorm2d` stands for, if it is known."""
    qualified = ".".join(spelling.strip().lower().split(".")[-2:])
    names = _BY_OTHER_NAME | {fold(op): op for op in operators}
    return _BY_QUALIFIED_NAME.get(qualified) or names.get(fold(spelling))


def operators_named(spelling: str, operators: Collection[str]) -> list[str]:
    """Return that operator, or those of every rank for a name such as `MaxPool` that has none."""
    ranked = (operator_named(f"{spelling.strip()}{rank}", operators) for rank in _RANKS)
    return list(dict.fromkeys(filter(None, ranked)))
