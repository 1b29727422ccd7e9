"""The styles and the last steps that give a program its features."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import torch

from strategies.catalogue.declarations import Operator
from strategies.dtypes import NUMBERS
from strategies.eager.trace import try_trace
from strategies.features import Feature
from strategies.generate.blocks import BLOCKS, activations
from strategies.generate.builder import Builder
from strategies.generate.choices import Choices, RejectedDrawError
from strategies.generate.draw import Draw
from strategies.generate.menu import Menu
from strategies.generate.motifs import AUTOCAST_AWARE, Slot, slot_of
from strategies.generate.near_miss import NearMiss
from strategies.generate.styles import Style, only_writes
from strategies.program.later import twin_of
from strategies.program.model import Change, Program

# These are continuous on complex numbers, unlike `log` and `sqrt`, and their rules can draw them.
_TAKES_COMPLEX = slot_of(
    """add sub mul div neg abs exp sin square reciprocal clone matmul dot outer cat stack flip roll
    getitem transpose permute reshape expand unsqueeze where"""
)
_TAKES_NUMBERS = slot_of(
    """add sub mul div pow remainder floor_divide clamp lerp comparisons where masked_fill fill full
    full_like new_full zeros ones arange view reshape expand repeat narrow getitem setitem split pad
    roll topk tril"""
)
_FAVOURED = {
    Feature.NUMBERS: _TAKES_NUMBERS,
    Feature.SIZES: _TAKES_NUMBERS,
    Feature.AUTOCAST: AUTOCAST_AWARE,
}
_TRIES = 3  # to change the inputs of later calls in a way that eager accepts


def styles(draw: Draw) -> Iterator[Style]:
    """Yield the styles with which a program with the draw's features begins."""
    if Feature.BLOCKS in draw.features:
        yield network
    if Feature.REPEATS in draw.features and draw.chance(0.4):
        yield stateful
    if draw.features - {Feature.BLOCKS, Feature.REPEATS}:
        yield chain


def menus_of_forms(builder: Builder) -> list[Menu]:
    """Return the operators of each of the program's features, and those that it works on."""
    features = sorted(builder.draw.features)
    slots = [_FAVOURED[feature] for feature in features if feature in _FAVOURED]
    slots += map(_of_feature, features)
    return [part for part in map(builder.menu.part, slots) if part.weights]


def chain(builder: Builder, menu: Menu, nodes: int) -> None:
    """Add a chain in which the operators of the features alternate with plain ones."""
    draw, latest, parts = builder.draw, None, menus_of_forms(builder) or [builder.menu]
    for step in range(nodes):
        if latest is not None and latest.is_complex():
            part = builder.menu.part(_TAKES_COMPLEX)
        else:
            # A form is due early, since its arguments may take calls of their own.
            is_due = not step and builder.room < 4
            follows_form = bool(builder.calls) and builder.calls[-1].op not in menu.weights
            odds = 0.25 if follows_form or builder.room < 2 else 0.7
            part = draw.pick(*parts) if is_due or draw.chance(odds) else menu
        latest = builder.step(part, latest)


def stateful(builder: Builder, menu: Menu, nodes: int) -> None:
    """Add a buffer that each call of the module writes to, and reads before or after that."""
    draw = builder.draw
    input = draw.tensor(NUMBERS, (0, 3), least=1)
    state = draw.buffer(input, input.shape)
    draw.pool += (state, input)
    if nodes > 2 and draw.chance(0.5):
        builder.step(menu, state, write=0)
    builder.step(menu.part(only_writes), state, write=1, second=draw.pool[-1])
    builder.step(menu, state, write=0)


def network(builder: Builder, menu: Menu, nodes: int) -> None:
    """Add blocks of a real network, one after the other, while there is room for one."""
    x = None
    while fitting := [each for each, calls in BLOCKS.items() if calls <= builder.room + 1]:
        block, room = builder.draw.pick(*fitting), builder.room
        # A block should come whole more often than an optimiser's pattern does.
        p = NearMiss(builder, 4 * BLOCKS[block])
        x, before = None, x
        with suppress(RejectedDrawError):
            x = block(p, activations(p) if before is None else before)
        if builder.room == room:
            return


def finished(draw: Draw, program: Program) -> Program:
    """Put the call of the module in an autocast region, or repeat it, as the features allow."""
    if Feature.AUTOCAST in draw.features and draw.chance(0.5):
        changed = replace(program, autocast=draw.pick(*[torch.bfloat16] * 3, torch.float16))
        program = changed if try_trace(changed) else program
    if Feature.REPEATS not in draw.features:
        return program
    repeated = replace(program, repeats=True)
    candidates = [*(_with_later_inputs(draw, repeated) for _ in range(_TRIES)), repeated]
    return next(filter(try_trace, candidates), program)


def _with_later_inputs(choose: Choices, program: Program) -> Program:
    for leaf in program.inputs:
        changes = [None, Change.VALUES, Change.VALUES]
        changes += [Change.STRIDES] * bool(leaf.shape)
        changes += [Change.ALIASING] * 3 * bool(twin_of(leaf, program))
        program = program.with_leaves(replace(leaf, later=choose.pick(*changes)))
    numbers = (replace(number, varies=choose.chance(0.8)) for number in program.numbers)
    return replace(program, numbers=tuple(numbers))


@cache
def _of_feature(feature: Feature) -> Slot:
    def slot(operator: Operator) -> bool:
        return operator.feature is feature and operator.family != "numbers"

    return slot
