"""The Hypothesis strategies: `programs()` and `tensors()`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from hypothesis import assume
from hypothesis import strategies as st

from strategies.catalogue import selection
from strategies.catalogue.declarations import catalogue
from strategies.dtypes import ALL, BY_NAME, Dtypes
from strategies.errors import InputError
from strategies.generate import styles
from strategies.generate.builder import Builder, Welcome
from strategies.generate.draw import Draw, Mood, Ranks
from strategies.generate.styles import Menu, Style
from strategies.program.model import Program, Ref

MOST_NODES = 100

_MOODS = {
    Mood(): 66,
    Mood("ties"): 9,
    Mood("wide"): 8,
    Mood("nonfinite"): 7,
    Mood("extreme"): 4,
    Mood("tiny"): 4,
    Mood(empty=True): 2,
}
# One call has no later ones for its odd values to drown, so it can be bolder.
_MOODS_OF_ONE = _MOODS | {Mood(): 40}
_LARGE_SHARE = 1 / 256  # of programs with one call


@dataclass(frozen=True)
class Leaning:
    """What a campaign has learned, and what its backend offers."""

    weights: Mapping[str, float] = field(default_factory=dict)  # scale how often operators come
    welcome: Welcome | None = None
    formats: tuple[int, ...] = ()
    writes: float = 2  # the weight of views and writes, against 4 for each other style


_UPRIGHT = Leaning()


def programs(
    ops: str | Iterable[str] | None = None,
    dtypes: str | Iterable[str | torch.dtype] | None = None,
    nodes: int | tuple[int, int] = (1, 6),
    leaning: Leaning = _UPRIGHT,
) -> st.SearchStrategy[Program]:
    least, most = (nodes, nodes) if isinstance(nodes, int) else nodes
    if not 0 <= least <= most <= MOST_NODES:
        raise InputError(f"A program has 0 to {MOST_NODES} calls, so {nodes} is out of range.")
    chosen = catalogue() if ops is None else selection.operators(ops)
    menu = Menu(
        {op: (4 if catalogue()[op].common else 1) * leaning.weights.get(op, 1) for op in chosen}
    )
    return _programs(menu, _dtypes(dtypes), least, most, leaning)


@st.composite
def _programs(
    source: st.DrawFn, menu: Menu, dtypes: Dtypes, least: int, most: int, leaning: Leaning
) -> Program:
    draw = Draw(source, dtypes, leaning.formats)
    nodes = draw.integer(least, most)
    large = nodes == 1 and draw.chance(_LARGE_SHARE)
    draw.mood = Mood(large=True) if large else draw.weighted(_MOODS_OF_ONE if most == 1 else _MOODS)
    builder = Builder(draw, leaning.welcome)
    styles.fill(builder, menu, _styles(draw, nodes, leaning), nodes)
    assume(len(builder.calls) >= least)
    program = builder.program()
    if not builder.calls or draw.chance(0.02):
        program = _returning_an_input(draw, program)
    if len(program.outputs) == 1 and draw.chance(0.03):
        program = replace(program, tupled=True)
    return program


def _styles(draw: Draw, nodes: int, leaning: Leaning) -> Iterator[Style]:
    weights = {styles.graph: 4, styles.motif: 4, styles.views_and_writes: leaning.writes}
    for _ in range(nodes // 4 + 1 if nodes > 1 else 0):
        yield draw.weighted(weights)
    yield from [styles.graph] * 3


def _returning_an_input(draw: Draw, program: Program) -> Program:
    if not program.inputs:
        draw.pool, draw.focus = [], None
        leaf = draw.machine.leaves[draw.ref(draw.tensor(ALL)).id]
        program = replace(program, leaves=(*program.leaves, leaf))
    return replace(program, outputs=(*program.outputs, Ref(draw.pick(*program.inputs).id)))


def tensors(
    dtypes: str | Iterable[str | torch.dtype] | None = None,
    rank: Ranks = (0, 5),
    shape: tuple[int, ...] | None = None,
) -> st.SearchStrategy[torch.Tensor]:
    """Tensors as programs get them: mostly moderate, and at times strided, empty or not finite."""
    return _tensors(_dtypes(dtypes), rank, shape)


@st.composite
def _tensors(
    source: st.DrawFn, dtypes: Dtypes, rank: Ranks, shape: tuple[int, ...] | None
) -> torch.Tensor:
    draw = Draw(source, dtypes)
    draw.mood = draw.weighted(_MOODS)
    return draw.tensor(dtypes, rank, shape=shape)


def _dtypes(given: str | Iterable[str | torch.dtype] | None) -> Dtypes:
    if given is None:
        return ALL
    return tuple(BY_NAME[name] for name in selection.dtypes(given))
