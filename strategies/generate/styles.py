"""Styles decide the structure of a program. Each adds up to `nodes` calls from a `Menu`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from torch import Tensor

from strategies.catalogue.declarations import Operator, catalogue
from strategies.dtypes import ALL
from strategies.eager.interpreter import InvalidProgramError, shares_storage
from strategies.generate.builder import Builder
from strategies.generate.choices import Choices, RejectedDrawError
from strategies.generate.motifs import MOTIFS, SAME, Slot
from strategies.generate.near_miss import NearMiss
from strategies.generate.patterns import PATTERNS

_TRIES = 8  # The number of attempts to draw each call.
_MOVERS = ("flip", "roll", "transpose", "cumsum", "sum", "gather", "getitem", "cat")


@dataclass(frozen=True)
class Menu:
    """The operators that may be drawn, each with its weight."""

    weights: Mapping[str, float]

    @cached_property
    def _table(self) -> tuple[list[str], list[float]]:
        return list(self.weights), list(accumulate(self.weights.values()))

    @cached_property
    def _parts(self) -> dict[Slot, "Menu"]:
        return {}

    def pick(self, choose: Choices) -> Operator:
        names, cumulative = self._table
        return catalogue()[names[choose.index(cumulative)]]

    def part(self, slot: Slot) -> "Menu":
        """Return the menu of only those operators that fit the slot."""
        if slot not in self._parts:
            kept = {name: w for name, w in self.weights.items() if slot(catalogue()[name])}
            self._parts[slot] = Menu(kept)
        return self._parts[slot]


def graph(builder: Builder, menu: Menu, nodes: int) -> None:
    """Add a random graph. Some graphs use only a few operators, so that the same pairs recur."""
    if nodes > 2 and builder.draw.chance(0.3):
        menu = Menu({menu.pick(builder.draw).name: 1 for _ in range(4 + nodes // 2)})
    for _ in range(nodes):
        _step(builder, menu)


def motif(builder: Builder, menu: Menu, nodes: int) -> None:
    """Add a chain of calls from classes of operators that compilers fuse."""
    latest = None
    for slot in builder.draw.pick(*(each for each in MOTIFS if len(each) <= max(nodes, 2)))[:nodes]:
        repeated = slot is SAME and builder.calls
        part = Menu({builder.calls[-1].op: 1}) if repeated else menu.part(slot)
        latest = _step(builder, part, focus=latest, write=0.04)


def optimiser_pattern(builder: Builder, menu: Menu, nodes: int) -> None:
    """Add a pattern that an optimiser rewrites, or a near miss of one. Long ones fit seldom."""
    chosen = builder.draw.weighted({each: n**2 for each, n in PATTERNS.items() if n <= nodes})
    chosen(NearMiss(builder, menu.weights, PATTERNS[chosen]))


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
        made = _step(builder, menu.part(_is_pointwise), focus=base, write=0)
        base = base if made is None else made
    for step in range(nodes):
        if len(builder.calls) >= most:
            return
        aliases = [tensor for tensor in draw.pool if shares_storage(tensor, base)] or [base]
        action = draw.pick("view", "write") if step == 0 else draw.pick(*_ACTIONS)
        focus = draw.pick(aliases[-1], *aliases)
        if action == "view":
            _step(builder, menu.part(_is_view), focus, write=0)
        elif action == "overwrite what was read":
            # A compiler that delays a read past this write gets the new values.
            last = builder.calls[-1].operands[-1:] if builder.calls else ()
            read = next(map(draw.interpreter.__getitem__, last), focus)
            _step(builder, menu.part(_only_writes), read, write=1)
        elif action == "write":
            _step(builder, menu.part(draw.pick(_can_write, _only_writes)), focus, write=1)
        else:
            read = _step(builder, menu.part(draw.pick(_is_pointwise, _moves_elements)), focus, 0)
            if action == "read and write back" and len(builder.calls) < most:
                _step(builder, menu.part(_only_writes), focus, write=1, second=read)


_ACTIONS = ("write", "write", "view", "read", "read and write back", "overwrite what was read")

Style = Callable[[Builder, Menu, int], None]


def fill(builder: Builder, menu: Menu, styles: Iterable[Style], nodes: int) -> None:
    """Use the styles in turn until the program has `nodes` calls."""
    for style in styles:
        if len(builder.calls) >= nodes:
            return
        try:
            style(builder, menu, nodes - len(builder.calls))
        except RejectedDrawError:
            continue


def _step(
    builder: Builder,
    menu: Menu,
    focus: Tensor | None = None,
    write: float = 0.12,
    second: Tensor | None = None,
) -> Tensor | None:
    """Try to add one call on `focus`. Return its result, or `focus` if every attempt fails."""
    for _ in range(_TRIES if menu.weights else 0):
        builder.draw.realign()
        builder.draw.focus, builder.draw.second = focus, second
        try:
            return builder.place(menu.pick(builder.draw), write)
        except (RejectedDrawError, InvalidProgramError):
            continue
    return focus


def _is_pointwise(operator: Operator) -> bool:
    return operator.is_pointwise


def _is_view(operator: Operator) -> bool:
    return operator.view


def _moves_elements(operator: Operator) -> bool:
    """Return whether a result reads elements at other positions than its own.

    A compiler that fuses such a read with a write may read elements that are already overwritten.
    """
    return operator.name in _MOVERS


def _can_write(operator: Operator) -> bool:
    return any(spelling.writes for spelling in operator.spellings.values())


def _only_writes(operator: Operator) -> bool:
    return operator.family == "writes" or operator.name in ("add", "sub", "mul")
