"""Complex tensors and Fourier transforms.

Many plain operators take complex tensors too: see `strategies.generate.forms`.
"""

from torch import Tensor

from strategies.dtypes import COMPLEX, WIDE_FLOATS
from strategies.features import Feature
from strategies.generate.draw import Draw, Ranks
from strategies.generate.family import Drawn, Family, Rule
from strategies.operators.elementwise import POSITIVE

family = Family(__name__, Feature.COMPLEX)


def _complex(draw: Draw, rank: Ranks = (0, 4)) -> Tensor:
    """Draw the complex result of the call before, or else a complex input."""
    tensor = draw.tensor(WIDE_FLOATS, rank, least=1)
    if tensor.dtype in COMPLEX:
        return tensor
    return draw.like(tensor, dtype=tensor.dtype.to_complex())


def _part(draw: Draw) -> Drawn:
    return dict(input=_complex(draw))


@family.operator(renames={"real": "input"}, common=True)
def complex_(draw: Draw) -> Drawn:
    real = draw.tensor(WIDE_FLOATS)
    return dict(input=real, imag=draw.like(real, draw.broadcast(real.shape)))


@family.operator(renames={"abs": "input"}, common=True)
def polar(draw: Draw) -> Drawn:
    size = draw.tensor(WIDE_FLOATS, within=POSITIVE)
    return dict(input=size, angle=draw.like(size))


@family.operator(view=True, common=True)
def view_as_complex(draw: Draw) -> Drawn:
    return dict(input=draw.tensor(WIDE_FLOATS, shape=(*[None] * draw.integer(0, 3), 2)))


family.add("view_as_real", _part, view=True, common=True)
family.add("real", _part, "{input}.real", view=True, common=True)
family.add("imag", _part, "{input}.imag", view=True, common=True)
family.add("conj", _part, view=True, common=True)
family.add("conj_physical", _part)


def _transform(axes: int | None, *, takes_real: bool) -> Rule:
    """Return the rule of a transform over one axis, two axes, or any number if `axes` is None."""

    def rule(draw: Draw) -> Drawn:
        rank = (axes or 1, 4)
        is_real = takes_real or draw.chance(0.4)
        input = draw.tensor(WIDE_FLOATS, rank, least=2) if is_real else _complex(draw, rank)
        norm = draw.option("ortho", "forward")
        if axes == 1:
            length = draw.maybe(draw.size(2) + draw.pick(0, 3), 0.3)
            return dict(input=input, n=length, dim=draw.maybe(draw.dim(input)), norm=norm)
        if draw.chance(0.3):
            return dict(input=input, norm=norm)
        dims = draw.dims(input, axes)
        lengths = draw.maybe(tuple(draw.size(2) for _ in dims), 0.3)
        return dict(input=input, s=lengths, dim=dims, norm=norm)

    return rule


for _kind in ("fft", "ifft", "rfft", "irfft"):
    for _suffix, _axes in {"": 1, "2": 2, "n": None}.items():
        _rule = _transform(_axes, takes_real=_kind == "rfft")
        family.add(_kind + _suffix, _rule, f"torch.fft.{_kind}{_suffix}", common=_axes == 1)


def _shift(draw: Draw) -> Drawn:
    input = draw.tensor(WIDE_FLOATS, (1, 4))
    return dict(input=input, dim=draw.maybe(draw.dims(input)))


family.add("fftshift", _shift, "torch.fft.fftshift")
family.add("ifftshift", _shift, "torch.fft.ifftshift")
