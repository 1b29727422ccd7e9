"""The record of one ATen operator: its preconditions, its error model and its freedoms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from strategies.semantics import accuracy
from strategies.semantics.accuracy import Error
from strategies.semantics.call import AtenCall
from strategies.semantics.choices import Picks, Ranking
from strategies.semantics.undefined import Undefined, nan_from_inf


class Arithmetic(Enum):
    """How close an accurate kernel comes to the true result."""

    MOVES = auto()  # It copies values or sets their sign, so the sign of zero is defined.
    CHOOSES = auto()  # It is exact, unless a constant or an operand has to be converted.
    COMPARES = auto()  # The same, and its result is boolean or an index.
    CORRECTLY_ROUNDED = auto()  # It is exact wherever the true result fits the dtype.
    FAITHFUL = auto()  # It is close to the true result for these very operands.
    STABLE = auto()  # It is close to the true result for slightly different operands.


class Sharing(Enum):
    """What the documentation says about memory that a result shares with its first operand."""

    SCHEMA = auto()  # It shares memory if the operator's schema declares a view.
    VIEW = auto()  # It shares memory, although no schema of this name says so.
    OR_SELF = auto()  # It is the operand or a copy, depending on strides and devices.
    OR_VIEW = auto()  # It is a view or a copy, and a program must not depend on which.


@dataclass(frozen=True)
class Semantics:
    """The defaults suit any numerically stable operator, so a new one needs no record."""

    # Preconditions that eager does not check. Each says what is wrong with the arguments, if any.
    preconditions: tuple[Callable[[Mapping[str, Any]], str | None], ...] = ()
    # For a call that would kill the process: a harmless call, and the elements that it gets wrong.
    trap: Callable[[AtenCall], tuple[AtenCall, Tensor] | None] | None = None
    sized_by_value: bool = False  # a huge integer operand exhausts memory or time

    # The error model.
    arithmetic: Arithmetic = Arithmetic.STABLE
    converts_integers: bool = False  # integer operands are values, and not indices
    terms: Callable[[AtenCall, Tensor], int] = accuracy.reduced_terms  # summed into one element
    # For each result, what it would be if none of its terms cancelled.
    magnitudes: Callable[[AtenCall, list[Tensor]], list[Tensor]] | None = None
    errors: tuple[Error, ...] = ()  # beyond the relative error that every operator has
    shortcuts: tuple[Error, ...] = ()  # the errors of formulas that are less accurate than eager's
    bounds: tuple[float, float] | None = None
    exact_where: Callable[[AtenCall, torch.dtype], Tensor] | None = None
    # The result if operands that are within a relative distance of a coincidence meet it exactly.
    coincidence: Callable[[AtenCall, Tensor, float], Tensor] | None = None
    fixed_point: bool = False  # an integer result is rounded from fixed-point arithmetic

    # The freedoms.
    undefined: tuple[Undefined, ...] = (nan_from_inf,)  # elements that may hold anything
    # Other values that the first result may have, such as that of the documented formula.
    alternatives: Callable[[AtenCall, Tensor], list[Tensor]] | None = None
    ranking: Ranking | None = None  # how ties decide the indices that it returns
    picks: Callable[[AtenCall, Tensor], Picks | None] | None = None  # one of several values
    uninitialised: bool = False
    random_in_training: str | None = None  # what draws random numbers until `eval()` is called
    sharing: Sharing = Sharing.SCHEMA
    rearranges: bool = False  # every element of the result is an element of an operand

    # PyTorch splits a composite operator up before a dispatch mode can see it. If this names its
    # parameters, `undefined` is applied to the Python function instead.
    composite: tuple[str, ...] = ()
    # The record that holds instead if the named argument is given this truth value.
    unless: Mapping[tuple[str, bool], "Semantics"] = field(default_factory=dict)
