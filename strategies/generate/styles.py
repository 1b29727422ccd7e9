"""Styles decide the structure of a program. Each adds up to `nodes` calls from a `Menu`."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from strategies.catalogue.declarations import Operator
from strategies.dtypes import ALL
from strategies.eager.interpreter import shares_storage
from strategies.generate.builder import Builder
from strategies.generate.choices import RejectedDrawError
from strategies.generate.menu import Menu
from strategies.generate.motifs import MOTIFS, SAME, is_view, slot_of
from strategies.generate.near_miss import NearMiss
from strategies.generate.patterns import PATTERNS

Style = Callable[[Builder, Menu, int], None]

only_writes = slot_of("writes add sub mul")
# Their results read elements at other positions. A compiler that fuses such a read with a write may
# read elements that are already overwritten.
_moves_elements = slot_of("flip roll transpose cumsum sum gather getitem cat")
_ACTIONS = ("write", "write", "view", "read", "read and write back", "overwrite what was read")


def graph(builder: Builder, menu: Menu, nodes: int) -> None:
    """Add a random graph. Some graphs use only a few operators, so that the same pairs recur."""
    if nodes > 2 and builder.draw.chance(0.3):
        menu = Menu({menu.pick(builder.draw).name: 1 for _ in range(4 + nodes // 2)})
    for _ in range(nodes):
        builder.step(menu)


def motif(builder: Builder, menu: Menu, nodes: int) -> None:
    """Add a chain of calls from classes of operators that compilers fuse."""
    latest = None
    for slot in builder.draw.pick(*(each for each in MOTIFS if len(each) <= max(nodes, 2)))[:nodes]:
        repeated = slot is SAME and builder.calls
        part = Menu({builder.calls[-1].op: 1}) if repeated else menu.part(slot)
        latest = builder.step(part, focus=latest, write=0.04)


def optimiser_pattern(builder: Builder, menu: Menu, nodes: int) -> None:
    """Add a pattern that an optimiser rewrites, or a near miss of one. Long ones fit seldom."""
    chosen = builder.draw.weighted({each: n**2 for each, n in PATTERNS.items() if n <= nodes})
    chosen(NearMiss(builder, PATTERNS[chosen]))


def views_and_writes(builder: Builder, menu: Menu, nodes: int) -> None:
    """Add views of one base tensor, writes through them, and reads of them."""
    draw, most = builder.draw, len(builder.calls) + nodes
    base = draw.tensor(ALL, (1, 4), least=1, writable=True)
    leaf = draw.interpreter.leaves.get(draw.ref(base).id)
    draw.pool.append(base)
    if leaf and not builder.calls and draw.chance(0.2):
        # Add a second input that aliases the first: either all of it, or all but its first row.
        skip = draw.integer(0, min(1, leaf.shape[0] - 1))
        shape = (leaf.shape[0] - skip, *leaf.shape[1:])
        offset = leaf.offset + skip * leaf.strides[0]
        alias = replace(leaf, id=next(draw.ids), shape=shape, offset=offset)
        draw.pool.append(draw.add(alias))
    elif nodes > 2 and draw.chance(0.4):
        made = builder.step(menu.part(_is_pointwise), focus=base, write=0)
        base = base if made is None else made
    for step in range(nodes):
        if len(builder.calls) >= most:
            return
        aliases = [tensor for tensor in draw.pool if shares_storage(tensor, base)] or [base]
        action = draw.pick("view", "write") if step == 0 else draw.pick(*_ACTIONS)
        focus = draw.pick(aliases[-1], *aliases)
        if action == "view":
            builder.step(menu.part(is_view), focus, write=0)
        elif action == "overwrite what was read":
            # A compiler that delays a read past this write gets the new values.
            last = (
                draw.interpreter.resolved(builder.calls[-1]).operands[-1:] if builder.calls else ()
            )
            read = next(map(draw.interpreter.__getitem__, last), focus)
            builder.step(menu.part(only_writes), read, write=1)
        elif action == "write":
            builder.step(menu.part(draw.pick(_can_write, only_writes)), focus, write=1)
        else:
            read = builder.step(menu.part(draw.pick(_is_pointwise, _moves_elements)), focus, 0)
            if action == "read and write back" and len(builder.calls) < most:
                builder.step(menu.part(only_writes), focus, write=1, second=read)


def fill(builder: Builder, menu: Menu, styles: Iterable[Style], nodes: int) -> None:
    """Use the styles in turn until the program has `nodes` calls."""
    for style in styles:
        if len(builder.calls) >= nodes:
            return
        with suppress(RejectedDrawError):
            style(builder, menu, nodes - len(builder.calls))


def _is_pointwise(operator: Operator) -> bool:
    return operator.is_pointwise


def _can_write(operator: Operator) -> bool:
    return any(spelling.writes for spelling in operator.spellings.values())
