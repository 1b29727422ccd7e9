"""Motifs are short chains of operators that compilers tend to fuse or simplify.

A motif has one slot for each call. A slot is a predicate that selects the allowed operators, whose
arguments are then drawn freely. Rewrite rules that need exact arguments are in `patterns.py`.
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

_ARITHMETIC = _of("add sub mul div")
_BOUND = _of("clamp relu relu6 hardtanh clamp_min clamp_max maximum minimum")
_CAST = _of("casts")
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
