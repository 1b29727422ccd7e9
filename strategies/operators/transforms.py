"""Autograd beyond one backward pass: `torch.func`, checkpoints, and custom backward functions."""

import torch.utils.checkpoint  # noqa: F401  (the interpreter reaches it through `torch`)

from strategies.catalogue.declarations import Operator
from strategies.catalogue.spelling import Block
from strategies.dtypes import ALL, FLOATS
from strategies.features import Feature
from strategies.generate.bodies import Body
from strategies.generate.choices import RejectedDrawError
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family

family = Family(__name__, Feature.AUTOGRAD)

_MAX_JACOBIAN_INPUT = 24  # elements


def _has_a_derivative(operator: Operator) -> bool:
    families = ("activations", "unary", "arithmetic", "reductions", "matrices", "normalization")
    return operator.family in families or operator.view or operator.name == "custom_function"


def _differentiated(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, (0, 4), least=1)
    return dict(input=input, function=Body(input, favours=_has_a_derivative))


def _small(draw: Draw) -> Drawn:
    drawn = _differentiated(draw)
    if drawn["input"].numel() > _MAX_JACOBIAN_INPUT:
        raise RejectedDrawError("its Jacobian would be too large")
    return drawn


def _expression(name: str, text: str) -> Block:
    return Block(f"{name}(…)", f"{{result}} = {text}")


# A sum of squares weighs the elements unevenly. A plain sum has no gradient through a softmax.
_GRADIENT = "torch.func.grad(lambda u: {function}(u).square().sum())"
_SECOND = f"torch.func.grad(lambda v: {_GRADIENT}(v).square().sum())"
_JVP = "torch.func.jvp({function}, ({input},), ({input}.cos(),))[1]"
_VMAP = "torch.vmap({function}, {dim})(torch.stack([{input}, {input}.roll(1)], {dim}))"
_CHECKPOINT = "torch.utils.checkpoint.checkpoint({function}, {input}, use_reentrant=False)"

family.add(
    "grad", _differentiated, _expression("torch.func.grad", _GRADIENT + "({input})"), common=True
)
family.add("double_backward", _differentiated, _expression("grad of grad", _SECOND + "({input})"))
family.add("jvp", _differentiated, _expression("torch.func.jvp", _JVP), common=True)
family.add(
    "jacobian",
    _small,
    _expression("torch.func.jacrev", "torch.func.jacrev({function})({input})"),
    _expression("torch.func.jacfwd", "torch.func.jacfwd({function})({input})"),
)
family.add("checkpoint", _differentiated, _expression("checkpoint", _CHECKPOINT), common=True)


@family.operator(_expression("torch.vmap", _VMAP), without=("torch.vmap",), common=True)
def vmap(draw: Draw) -> Drawn:
    input = draw.tensor(ALL, (0, 4))
    return dict(input=input, dim=draw.pick(0, draw.dim(input, extra=1)), function=Body(input))


# No backward below is the true derivative, so it shows if a compiler differentiates `forward`.
_SCALED = """\
class Scaled(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x, factor):
        return x.clone()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.factor = inputs[1]

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.factor, None"""
_SURROGATE = """\
class Surrogate(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x, factor):
        return x.tanh() * factor

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0], output)

    @staticmethod
    def backward(ctx, gradient):
        x, y = ctx.saved_tensors
        return gradient * (x.cos() + y), None"""
_CLIPPED = """\
class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.bound = abs(factor)
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-ctx.bound, ctx.bound), None"""


@family.operator(
    *(
        Block(f"{name}.apply", f"{{result}} = {name}.apply({{input}}, {{factor}})", definition)
        for name, definition in dict(Scaled=_SCALED, Surrogate=_SURROGATE, Clipped=_CLIPPED).items()
    ),
    common=True,
)
def custom_function(draw: Draw) -> Drawn:
    return dict(input=draw.tensor(FLOATS), factor=draw.pick(-1.0, 0.5, -2, 0.25))
