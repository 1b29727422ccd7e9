"""Casts, and the choice of a target dtype that can represent a tensor's values."""

from dataclasses import dataclass

import torch
from torch import Tensor

from strategies.catalogue.signature import Parameter, Signature
from strategies.catalogue.spelling import Arguments, Function
from strategies.dtypes import ALL, INTEGERS, NUMBERS, Dtypes
from strategies.features import Feature
from strategies.generate.choices import OMIT, Omit
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family
from strategies.program.literals import Namer
from strategies.program.model import Call, Ref

family = Family(__name__)


def result_dtype(
    draw: Draw, input: Tensor, among: Dtypes = ALL, probability: float = 0.25
) -> torch.dtype | Omit:
    """Draw an optional `dtype` argument to which `input` can be cast."""
    return _target(draw, input, among) if draw.chance(probability) else OMIT


def _target(draw: Draw, input: Tensor, among: Dtypes = ALL) -> torch.dtype:
    """Draw a dtype to cast to, avoiding out-of-range casts to integers, which are undefined."""
    low, high = (end.item() for end in input.aminmax()) if input.numel() else (0, 0)

    def is_defined(dtype: torch.dtype) -> bool:
        wraps = dtype == torch.uint8 and not input.is_floating_point()
        if dtype not in INTEGERS or wraps:
            return True
        return torch.iinfo(dtype).min <= low and high <= torch.iinfo(dtype).max

    return draw.dtype(tuple(filter(is_defined, among)), evenly=True)


def memory_format(draw: Draw, input: Tensor) -> torch.memory_format | Omit:
    by_rank = {4: [torch.channels_last] * 2, 5: [torch.channels_last_3d] * 2}
    formats = (torch.contiguous_format, torch.preserve_format, *by_rank.get(input.ndim, ()))
    return draw.maybe(draw.pick(*formats), 0.3 if input.ndim in by_rank else 0.08)


@dataclass(frozen=True)
class _Shorthand(Function):
    """A method whose name stands for an argument of `to`, as `half()` does for a dtype."""

    @property
    def signatures(self) -> tuple[Signature, ...]:
        implied = (Parameter(key, key, keyword_only=True) for key in self.implied)
        return ((Parameter("input", "input"), *implied),)

    def signature(self, arguments: Arguments) -> Signature | None:
        return super().signature(arguments) if self.implied.items() <= arguments.items() else None

    def text(self, call: Call, name: Namer) -> str:
        input = call.arguments["input"]
        assert isinstance(input, Ref)
        return f"{name(input)}{self.name.removeprefix('Tensor')}()"


_METHODS = ("float", "double", "half", "bfloat16", "long", "int", "short", "char", "byte", "bool")


@family.operator(
    "{input}.to({device})",
    *(_Shorthand(f"Tensor.{m}", implied={"dtype": d}) for m, d in zip(_METHODS, ALL, strict=True)),
    _Shorthand("Tensor.cpu", implied={"device": "cpu"}),
    common=True,
    view=True,
)
def to(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    if not draw.chance(0.35):
        return dict(input=input, dtype=_target(draw, input))
    if draw.chance(0.3):
        return dict(input=input, device="cpu")
    return dict(
        input=input,
        device=draw.maybe("cpu"),
        dtype=result_dtype(draw, input, probability=0.8),
        non_blocking=draw.maybe(True, 0.2),
        copy=draw.flag(),
        memory_format=memory_format(draw, input),
    )


def _type(self: Tensor, dtype: torch.dtype, non_blocking: bool = False) -> None:
    """The signature of `Tensor.type`, which has no schema."""


@family.operator(Function("Tensor.type", like=_type), common=True, view=True)
def type_(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    return dict(input=input, dtype=_target(draw, input), non_blocking=draw.maybe(True, 0.1))


@family.operator("{input}.to({other})", common=True, view=True)
def type_as(draw: Draw) -> Drawn:
    input = draw.tensor(ALL)
    shape = draw.pick(input.shape, (draw.size(),), ())
    return dict(input=input, other=draw.like(input, shape, dtype=_target(draw, input)))


@family.operator("{input}.view({dtype})", feature=Feature.EXTRA_OPS, common=True, view=True)
def view_dtype(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS)
    alike = tuple(dtype for dtype in NUMBERS if dtype.itemsize == input.itemsize)
    return dict(input=input, dtype=draw.dtype(draw.pick(alike, NUMBERS), evenly=True))
