"""The Hypothesis strategies: `programs()` and `tensors()`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from hypothesis import assume
from hypothesis import strategies as st

from strategies.catalogue import selection
from strategies.catalogue.declarations import catalogue, operators_with
from strategies.dtypes import ALL, BY_NAME, Dtypes
from strategies.errors import InputError
from strategies.features import NO_FEATURES, Feature, Features, parse_features
from strategies.generate import forms, styles
from strategies.generate.builder import MAX_NODES, Builder, KeepProbability
from strategies.generate.draw import Draw, Ranks, ValueProfile
from strategies.generate.menu import Menu
from strategies.generate.styles import Style
from strategies.generate.themes import Theme
from strategies.program.model import Program, Ref

_FEATURES_AT_ONCE = 3  # on average, in a program that may have more
# These bring dtypes of their own, so they are left out if the dtypes are limited.
_OWN_DTYPES = frozenset({Feature.AUTOCAST, Feature.COMPLEX})

_PROFILES = {
    ValueProfile(): 66,
    ValueProfile("ties"): 9,
    ValueProfile("wide"): 8,
    ValueProfile("nonfinite"): 7,
    ValueProfile("extreme"): 4,
    ValueProfile("tiny"): 4,
    ValueProfile(empty=True): 2,
    ValueProfile(tiled=True): 12,
}
# In a single call, unusual values cannot spoil the results of later calls, so they are drawn more
# often.
_SINGLE_CALL_PROFILES = _PROFILES | {ValueProfile(): 40}
_LARGE_SHARE = 1 / 256  # The share of single-call programs that get a large input.


@dataclass(frozen=True)
class Bias:
    """Steers generation by what a campaign has learned and what its backend supports."""

    # Factors for how often each operator is drawn.
    weights: Mapping[str, float] = field(default_factory=dict)
    keep_probability: KeepProbability | None = None
    # The device-specific storage formats that inputs may have.
    formats: tuple[int, ...] = ()
    writes: float = 2  # The weight of the `views_and_writes` style. Each other style has 3 or 4.
    patterns: float = 4  # The weight of the patterns that optimisers rewrite.
    theme: Theme | None = None  # It takes the place of the styles.
    overloads: float = 0  # The probability that a call is spelled as an ATen overload.
    is_plain: bool = False  # Whether to draw only moderate values and small shapes.
    # The probability that the inputs which a program overwrites are not among its outputs.
    unreturned: float = 0
    tupled: float = 0.03  # The probability that a single output is returned as a tuple of one.


_NO_BIAS = Bias()


def programs(
    ops: str | Iterable[str] | None = None,
    dtypes: str | Iterable[str | torch.dtype] | None = None,
    nodes: int | tuple[int, int] = (1, 6),
    bias: Bias = _NO_BIAS,
    features: str | Iterable[str] = NO_FEATURES,
) -> st.SearchStrategy[Program]:
    """Return a strategy for programs of `nodes` calls, limited to these operators and dtypes.

    A feature adds its operators to `ops`, unless `ops` names some of them. Naming one of its
    operators turns a feature on.
    """
    least, most = (nodes, nodes) if isinstance(nodes, int) else nodes
    if not 0 <= least <= most <= MAX_NODES:
        raise InputError(f"A program has 0 to {MAX_NODES} calls, so {nodes} is out of range.")
    named = tuple(operators_with()) if ops is None else selection.operators(ops)
    implied = features_of(named)
    added = parse_features(features) - implied - (NO_FEATURES if dtypes is None else _OWN_DTYPES)
    chosen = [*named, *(op for op, each in operators_with(added).items() if each.feature)]
    allowed = bias.theme.dtypes if bias.theme else dtypes_of(dtypes)
    return _programs(_Request(menu_of(chosen, bias), allowed, least, most, bias, implied | added))


def menu_of(ops: Iterable[str], bias: Bias) -> Menu:
    return Menu({op: (4 if catalogue()[op].common else 1) * bias.weights.get(op, 1) for op in ops})


def features_of(ops: Iterable[str]) -> Features:
    """Return the features that these operators belong to."""
    return frozenset(filter(None, (catalogue()[op].feature for op in ops)))


@dataclass(frozen=True, repr=False)  # Hypothesis would print its menus, and warn of their size.
class _Request:
    menu: Menu
    dtypes: Dtypes
    least: int
    most: int
    bias: Bias
    features: Features
    _menus: dict[Features, Menu] = field(default_factory=dict, init=False)

    def menu_with(self, features: Features) -> Menu:
        if features not in self._menus:
            allowed = operators_with(features)
            self._menus[features] = Menu(
                {k: w for k, w in self.menu.weights.items() if k in allowed}
            )
        return self._menus[features]


@st.composite
def _programs(source: st.DrawFn, request: _Request) -> Program:
    least, most, bias = request.least, request.most, request.bias
    draw = Draw(source, request.dtypes, bias.formats)
    share = _FEATURES_AT_ONCE / max(len(request.features), 1)
    draw.features = frozenset(each for each in sorted(request.features) if draw.chance(share))
    draw.overloads = 0.6 if Feature.EXTRA_OPS in draw.features else bias.overloads
    nodes = draw.integer(least, most)
    if bias.theme:
        draw.profile = bias.theme.profile
    elif not bias.is_plain:
        is_large = nodes == 1 and not draw.features and draw.chance(_LARGE_SHARE)
        profiles = _SINGLE_CALL_PROFILES if most == 1 else _PROFILES
        draw.profile = ValueProfile(large=True) if is_large else draw.weighted(profiles)
    builder = Builder(draw, request.menu_with(draw.features), nodes, bias.keep_probability)
    styles.fill(builder, request.menu_with(NO_FEATURES), _styles(draw, nodes, bias), nodes)
    assume(len(builder.calls) >= least)
    program = builder.program(bias.unreturned)
    if not program.outputs or draw.chance(0.02):
        program = _returning_an_input(draw, program)
    if len(program.outputs) == 1 and draw.chance(bias.tupled):
        program = replace(program, tupled=True)
    return forms.finished(draw, program)


def _styles(draw: Draw, nodes: int, bias: Bias) -> Iterator[Style]:
    yield from [bias.theme.style] if bias.theme else forms.styles(draw)
    weights: dict[Style, float] = {styles.graph: 4, styles.motif: 3}
    weights |= {styles.optimiser_pattern: bias.patterns, styles.views_and_writes: bias.writes}
    for _ in range(nodes // 4 + 1 if nodes > 1 else 0):
        yield draw.weighted(weights)
    yield from [styles.graph] * 3


def _returning_an_input(draw: Draw, program: Program) -> Program:
    if not program.inputs:
        draw.pool, draw.focus = [], None
        leaf = draw.interpreter.leaves[draw.ref(draw.tensor(ALL)).id]
        program = replace(program, leaves=(*program.leaves, leaf))
    returned = Ref(draw.pick(*program.inputs).id)
    return replace(program, outputs=tuple(dict.fromkeys((*program.outputs, returned))))


def tensors(
    dtypes: str | Iterable[str | torch.dtype] | None = None,
    rank: Ranks = (0, 5),
    shape: tuple[int, ...] | None = None,
) -> st.SearchStrategy[torch.Tensor]:
    """Return a strategy for tensors like the inputs of programs.

    Most have moderate values. Some are strided or empty, or contain NaN or Inf.
    """
    return _tensors(dtypes_of(dtypes), rank, shape)


@st.composite
def _tensors(
    source: st.DrawFn, dtypes: Dtypes, rank: Ranks, shape: tuple[int, ...] | None
) -> torch.Tensor:
    draw = Draw(source, dtypes)
    draw.profile = draw.weighted(_PROFILES)
    return draw.tensor(dtypes, rank, shape=shape)


def dtypes_of(given: str | Iterable[str | torch.dtype] | None) -> Dtypes:
    if given is None:
        return ALL
    return tuple(BY_NAME[name] for name in selection.dtypes(given))
