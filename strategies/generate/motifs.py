"""Motifs are short chains of operators that optimisers tend to fuse or rewrite.

A motif has one slot for each call. A slot is a predicate that selects the allowed operators.
"""

from collections.abc import Callable

from strategies.catalogue.declarations import Operator

Slot = Callable[[Operator], bool]


def _of(names: str) -> Slot:
    """Return a slot for these space-separated names of operators or families."""
    wanted = set(names.split())
    return lambda operator: operator.name in wanted or operator.family in wanted


def _any(operator: Operator) -> bool:
    return True


def _view(operator: Operator) -> bool:
    return operator.view


SAME: Slot = _of("")  # This slot repeats the operator of the previous call.

_ACTIVATION = _of("activations")
_ARITHMETIC = _of("add sub mul div")
_BOUND = _of("clamp relu relu6 hardtanh clamp_min clamp_max maximum minimum")
_CAST = _of("casts")
_CONVOLUTION = _of("conv1d conv2d conv3d conv_transpose1d conv_transpose2d")
_MATMUL = _of("matmul bmm mm")
# These operators depend on the order of the elements.
_ORDERED = _of("argmax argmin argsort cumsum flatten")
_REDUCTION = _of("reductions")
_TRANSPOSE = _of("transpose permute t")

MOTIFS: tuple[tuple[Slot, ...], ...] = (
    (_any, SAME),
    (_any, SAME, SAME),
    (_BOUND, _BOUND),
    (_CAST, _CAST),
    (_CAST, _any, _CAST),
    (_ARITHMETIC, _ARITHMETIC),
    (_ARITHMETIC, _ARITHMETIC, _any),
    (_CONVOLUTION, _of("batch_norm group_norm instance_norm"), _ACTIVATION),
    (_CONVOLUTION, _ARITHMETIC, _ACTIVATION),
    (_of("pad"), _of("conv1d conv2d pooling")),
    (_of("linear addmm"), _ACTIVATION),
    (_TRANSPOSE, _MATMUL, _ARITHMETIC),
    (_MATMUL, _of("mul div"), _of("softmax"), _MATMUL),
    (_view, _view, _view),
    (_view, _ARITHMETIC, _REDUCTION),
    (_TRANSPOSE, _of("unary arithmetic"), _REDUCTION),
    (_TRANSPOSE, _of("unary arithmetic"), _ORDERED),
    (_of("creation"), _any),
    (_of("creation"), _of("reductions scans")),
    (_of("comparisons"), _of("where masked_fill reductions scans logical")),
    (_of("joining"), _of("split chunk getitem narrow")),
    (_of("split chunk unbind"), _of("joining")),
    (_REDUCTION, _ARITHMETIC, _REDUCTION),
)
