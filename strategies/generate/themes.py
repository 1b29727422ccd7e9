"""Themes make programs dense: a few operators and dtypes, and one shape, so that calls interact.

A theme is drawn at random for a few programs. Each kind of step is left out of many themes, and is
common in the others, since a bug often needs several steps of one kind (swarm testing).
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from random import Random

import torch
from torch import Tensor

from strategies.catalogue.declarations import Operator, catalogue
from strategies.dtypes import ALL, Dtypes
from strategies.eager.inspection import data_operands
from strategies.generate.builder import Builder
from strategies.generate.choices import RejectedDrawError
from strategies.generate.draw import Draw, ValueProfile
from strategies.generate.forms import menus_of_forms
from strategies.generate.menu import Menu
from strategies.generate.motifs import slot_of

# With the right arguments, these give back the values of their operand. Optimisers remove them.
_MAY_CHANGE_NOTHING = slot_of(
    """add sub mul div pow casts cat repeat pad roll slice_scatter getitem view reshape expand
    contiguous detach positive dropout"""
)
_ARITHMETIC = slot_of("add sub mul div where maximum minimum")
_SOURCES = {"src", "source", "values"}  # Torch's names for what is written into a tensor.
_COPY_TRIES = 5
_VECTOR_TAILS = (9, 17, 19, 33, 35, 67)  # A vectorised loop leaves some elements of these over.
_TAKEN = 0.7  # the probability that a theme has a kind of step


class Step(Enum):
    """A kind of call. All but the first are left out of many themes."""

    CALL = auto()
    COMBINE = auto()  # of two tensors, element by element
    REDUCE = auto()
    MOVE = auto()  # of elements, to other positions in a new tensor
    WRITE = auto()
    TRANSFER = auto()  # a write of one tensor's values into another
    VIEW = auto()
    CAST = auto()
    CONSTANT = auto()
    COPY = auto()
    FORM = auto()  # of the program's features, such as a branch or a graph break


_WRITING = (Step.WRITE, Step.TRANSFER)
# These show little until their result is used.
_PREPARING = (Step.VIEW, Step.CAST, Step.CONSTANT, Step.COPY)
# The greatest weight of a step, if not 1.2. Every copy or cast fits, and many transfers do not.
_MOST = {Step.TRANSFER: 3.0, Step.COPY: 0.7, Step.CAST: 0.7, Step.CONSTANT: 0.7, Step.MOVE: 0.9}


@dataclass(frozen=True)
class Theme:
    menus: Mapping[Step, Menu]
    weights: Mapping[Step, float]
    dtypes: Dtypes
    profile: ValueProfile
    # The probability that a result is an output, even if later calls read it. An optimiser leaves
    # an output alone, so many themes have none such.
    kept: float

    def style(self, builder: Builder, menu: Menu, nodes: int) -> None:
        """Add up to `nodes` calls, each on tensors that the program already has."""
        draw, most, forms = builder.draw, len(builder.calls) + nodes, menus_of_forms(builder)
        weights = {**self.weights, Step.FORM: sum(self.weights.values()) / 3 * bool(forms)}
        using = {step: weight for step, weight in weights.items() if step not in _PREPARING}
        is_prepared = False  # The latest tensor comes from a step that only prepares an operand.
        self._add_inputs(draw)
        for _ in range(3 * nodes):
            room, before = most - len(builder.calls), draw.pool[-1]
            if room <= 0:
                return
            must_use = room == 1 or (is_prepared and draw.chance(0.7))
            step = draw.weighted(using if must_use else weights)
            tensor = before if is_prepared or draw.chance(0.6) else draw.pick(*draw.pool)
            if step is Step.FORM:
                builder.step(draw.pick(*forms), tensor)
            elif step is Step.COPY:
                _add_copy(builder, self.menus[step], tensor)
            elif step in _WRITING and len(draw.pool) > 1 and draw.chance(0.5):
                # What was made last is written into an older tensor.
                _add_call(builder, self.menus[step], draw.pick(*draw.pool[:-1]), True, before)
            else:
                _add_call(builder, self.menus[step], tensor, write=step in _WRITING)
            is_prepared = False
            if not draw.pool:  # A write that is taken back takes its target out of the pool.
                self._add_inputs(draw)
            elif draw.pool[-1] is not before:
                is_prepared = step in _PREPARING
                if draw.chance(self.kept):
                    builder.keep(draw.pool[-1])

    def _add_inputs(self, draw: Draw) -> None:
        """Add one or two inputs. They mostly have one dtype, as the operands of a write must."""
        first = draw.tensor(ALL, shape=self.profile.dense, suits=lambda _: False)
        draw.pool.append(first)
        if draw.chance(0.6):
            dtypes = (first.dtype,) if draw.chance(0.7) else ALL
            draw.pool.append(draw.tensor(dtypes, shape=first.shape, suits=lambda _: False))


def draw_theme(random: Random, menu: Menu, dtypes: Dtypes, writes: float = 1) -> Theme:
    """Return a theme within a menu's operators, whose weights it follows, and within `dtypes`.

    `writes` multiplies the weights of writes, and of the copies that they may or may not show in.
    """

    def some(count: int, weight: Callable[[Operator], float]) -> Menu:
        weights = {op: w * weight(catalogue()[op]) for op, w in menu.weights.items()}
        ops = (
            random.choices(list(weights), [*weights.values()], k=count)
            if any(weights.values())
            else []
        )
        return Menu(dict.fromkeys(ops, 1))

    families = {catalogue()[op].family for op in some(random.randint(2, 3), _computes).weights}
    copies = some(3, _MAY_CHANGE_NOTHING).weights
    menus = {
        Step.CALL: some(10, lambda operator: operator.family in families),
        Step.COMBINE: some(3, _ARITHMETIC),
        Step.REDUCE: some(3, slot_of("reductions scans")),
        Step.MOVE: some(3, slot_of("rearranging joining")),
        Step.WRITE: some(3, _weight_as_a_write),
        Step.TRANSFER: some(3, _is_transfer),
        Step.VIEW: some(4, lambda operator: operator.view and operator.family != "casts"),
        Step.CAST: some(2, slot_of("casts")),
        Step.CONSTANT: some(3, slot_of("creation")),
        Step.COPY: Menu({**copies, **menu.part(_is_clone).weights}),
    }
    factors = {Step.WRITE: writes, Step.TRANSFER: writes, Step.COPY: max(writes / 2, 1)}
    weights = {
        step: random.uniform(0.2, _MOST.get(step, 1.2)) * factors.get(step, 1)
        for step, part in menus.items()
        if step is Step.CALL or (part.weights and random.random() < _TAKEN)
    }
    chosen = random.choices(dtypes, [4 if each == torch.float32 else 1 for each in dtypes], k=2)
    profile = ValueProfile("whole", dense=_shape(random), in_graph=random.choice((0.3, 0.9)))
    return Theme(menus, weights, tuple(dict.fromkeys(chosen)), profile, random.choice((0, 0, 0.3)))


def _shape(random: Random) -> tuple[int, ...]:
    size = random.randint(2, 5)
    sizes = [
        random.choice((size, size, random.randint(1, 5)))
        for _ in range(random.choice((1, 2, 2, 2, 3, 4)))
    ]
    return (*sizes[:-1], random.choice(_VECTOR_TAILS)) if random.random() < 0.5 else tuple(sizes)


def _add_call(
    builder: Builder, menu: Menu, tensor: Tensor, write: bool, second: Tensor | None = None
) -> None:
    """Add a call, but seldom one that needs new data. An index or a mask is no such thing."""
    draw, length = builder.draw, len(builder.calls)
    before = set(draw.interpreter.leaves)
    with suppress(RejectedDrawError), builder.undone_if_rejected():
        builder.step(menu, tensor, write, second)
        data = {ref.id for call in builder.calls[length:] for ref in data_operands(call)}
        if data & (draw.interpreter.leaves.keys() - before) and draw.chance(0.9):
            raise RejectedDrawError("it would not interact with the other calls")


def _add_copy(builder: Builder, menu: Menu, tensor: Tensor) -> None:
    """Add a call whose result equals its operand."""
    for _ in range(_COPY_TRIES):
        with suppress(RejectedDrawError), builder.undone_if_rejected():
            before, copy = tensor.clone(), builder.step(menu, tensor, write=0)
            if copy is None or copy.dtype != before.dtype or not copy.equal(before):
                raise RejectedDrawError("the call changes something")
            return


def _computes(operator: Operator) -> bool:
    return operator.family not in ("views", "casts", "creation")


def _is_clone(operator: Operator) -> bool:
    return operator.name == "clone"


def _writes(operator: Operator) -> bool:
    return any(spelling.writes for spelling in operator.spellings.values()) and not operator.view


def _weight_as_a_write(operator: Operator) -> float:
    """Nearly every pointwise operator has a form that writes, which would crowd out the rest."""
    is_one_of_many = operator.is_pointwise and operator.family != "writes"
    return (0.1 if is_one_of_many and not _ARITHMETIC(operator) else 1) * _writes(operator)


def _is_transfer(operator: Operator) -> bool:
    signatures = (each for spelling in operator.spellings.values() for each in spelling.signatures)
    names = {parameter.key for each in signatures for parameter in each}
    return _writes(operator) and (operator.name == "setitem" or bool(names & _SOURCES))
