"""Recurrent cells and layers."""

from collections.abc import Mapping
from itertools import product
from typing import Any

from torch import Tensor, nn

from strategies.catalogue.spelling import Module
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family, Rule
from strategies.operators.attention import sequence

family = Family(__name__)

_PLAIN, _GRU, _LSTM = 1, 3, 4  # Each kind of cell is identified by its number of gates.


def _weights(draw: Draw, input: Tensor, shapes: Mapping[str, tuple[int, ...]]) -> Drawn:
    biased = draw.chance(0.75)
    kept = {name: shape for name, shape in shapes.items() if biased or "bias" not in name}
    return {name: draw.weight(input, shape, (-1, 1)) for name, shape in kept.items()}


def _shapes(rows: int, inputs: int, outputs: int, suffix: str = "") -> dict[str, tuple[int, ...]]:
    return {
        f"weight_ih{suffix}": (rows, inputs),
        f"weight_hh{suffix}": (rows, outputs),
        f"bias_ih{suffix}": (rows,),
        f"bias_hh{suffix}": (rows,),
    }


def _start(
    draw: Draw, input: Tensor, gates: int, leading: tuple[int, ...], outputs: int, hidden: int
) -> Drawn:
    state = draw.like(input, (*leading, outputs))
    hx = (state, draw.like(input, (*leading, hidden))) if gates == _LSTM else state
    return dict(
        input=input,
        hx=draw.maybe(hx, 0.6),
        hidden_size=hidden,
        nonlinearity=draw.option("relu") if gates == _PLAIN else OMIT,
    )


def _cell(gates: int) -> Rule:
    def rule(draw: Draw) -> Drawn:
        input, hidden = sequence(draw, (1, 2)), draw.size()
        given = _start(draw, input, gates, input.shape[:-1], hidden, hidden)
        return given | _weights(draw, input, _shapes(gates * hidden, input.shape[-1], hidden))

    return rule


def _layers(gates: int) -> Rule:
    def rule(draw: Draw) -> Drawn:
        input, hidden = sequence(draw, draw.pick((3, 3), (2, 3))), draw.size()
        layers, both, batch_first = draw.pick(1, 1, 2), draw.chance(0.35), draw.flag()
        projected = draw.integer(0, hidden - 1) if gates == _LSTM and draw.chance(0.2) else 0
        outputs = projected or hidden
        directions = ("", "_reverse") if both else ("",)
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, direction in product(range(layers), directions):
            inputs = outputs * len(directions) if layer else input.shape[-1]
            shapes |= _shapes(gates * hidden, inputs, outputs, f"_l{layer}{direction}")
            if projected:
                shapes[f"weight_hr_l{layer}{direction}"] = (projected, hidden)
        batch = input.shape[:-2] if batch_first else input.shape[1:-1]
        return dict(
            _start(draw, input, gates, (layers * len(directions), *batch), outputs, hidden),
            num_layers=layers if layers > 1 else OMIT,
            batch_first=batch_first,
            bidirectional=both or OMIT,
            proj_size=projected or OMIT,
            **_weights(draw, input, shapes),
        )

    return rule


def _sizes(given: Mapping[str, Any]) -> Drawn:
    first = given.get("weight_ih") or given["weight_ih_l0"]
    return dict(input_size=first.shape[1], bias=any(name.startswith("bias") for name in given))


def _constructor(
    input_size: int,
    hidden_size: int,
    *,
    num_layers: int = 1,
    nonlinearity: str = "tanh",
    bias: bool = True,
    batch_first: bool = False,
    bidirectional: bool = False,
    proj_size: int = 0,
) -> None:
    """The signature of the layers' constructors, which torch declares as `*args, **kwargs`."""


for _name, _gates, _cell_class, _class in (
    ("rnn", _PLAIN, nn.RNNCell, nn.RNN),
    ("gru", _GRU, nn.GRUCell, nn.GRU),
    ("lstm", _LSTM, nn.LSTMCell, nn.LSTM),
):
    # The torch functions with these names are the modules' low-level kernels.
    family.add(
        f"{_name}_cell",
        _cell(_gates),
        Module(_cell_class, _sizes),
        without=(f"torch.{_name}_cell",),
    )
    family.add(
        _name,
        _layers(_gates),
        Module(_class, _sizes, like=_constructor),
        without=(f"torch.{_name}",),
    )
