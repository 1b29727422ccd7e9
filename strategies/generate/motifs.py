"""Motifs are short chains of operators that compilers tend to fuse or simplify.

A motif has one slot for each call. A slot is a predicate that selects the allowed operators, whose
arguments are then drawn freely. Rewrite rules that need exact arguments are in `patterns.py`.
"""

from collections.abc import Callable

from strategies.catalogue.declarations import Operator

Slot = Callable[[Operator], bool]


def slot_of(names: str) -> Slot:
    """Return a slot for these space-separated names of operators or families."""
    wanted = set(names.split())
    return lambda operator: operator.name in wanted or operator.family in wanted


def _any(operator: Operator) -> bool:
    return True


def is_view(operator: Operator) -> bool:
    return operator.view


SAME: Slot = slot_of("")  # This slot repeats the operator of the previous call.
# Autocast changes the dtype of most of these.
AUTOCAST_AWARE = slot_of("matrices convolution attention losses")

_ARITHMETIC = slot_of("add sub mul div")
_BOUND = slot_of("clamp relu relu6 hardtanh clamp_min clamp_max maximum minimum")
_CAST = slot_of("casts")
# These operators depend on the order of the elements.
_ORDERED = slot_of("argmax argmin argsort cumsum flatten")
_REDUCTION = slot_of("reductions")
_TRANSPOSE = slot_of("transpose permute t")

MOTIFS: tuple[tuple[Slot, ...], ...] = (
    (_any, SAME),
    (_any, SAME, SAME),
    (_BOUND, _BOUND),
    (_CAST, _CAST),
    (_CAST, _any, _CAST),
    (_ARITHMETIC, _ARITHMETIC),
    (_ARITHMETIC, _ARITHMETIC, _any),
    (is_view, is_view, is_view),
    (is_view, _ARITHMETIC, _REDUCTION),
    (_TRANSPOSE, slot_of("unary arithmetic"), _REDUCTION),
    (_TRANSPOSE, slot_of("unary arithmetic"), _ORDERED),
    (slot_of("creation"), _any),
    (slot_of("creation"), slot_of("reductions scans")),
    (slot_of("comparisons"), slot_of("where masked_fill reductions scans logical")),
    (slot_of("joining"), slot_of("split chunk getitem narrow")),
    (slot_of("split chunk unbind"), slot_of("joining")),
    (_REDUCTION, _ARITHMETIC, _REDUCTION),
)
