"""Branches, loops, graph breaks and autocast regions."""

from functools import partial

import torch
from torch import Tensor

from strategies.catalogue.spelling import Block
from strategies.dtypes import ALL, NUMBERS
from strategies.features import Feature
from strategies.generate.bodies import Body
from strategies.generate.builder import Builder
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family
from strategies.generate.motifs import AUTOCAST_AWARE
from strategies.generate.variables import added, flag
from strategies.program.model import Ref

family = Family(__name__, Feature.CONTROL_FLOW)

_IF = """\
if {condition}:
    {result} = {function}({input})
else:
    {result} = {otherwise}({input})"""
_COND = "{result} = torch.cond({condition}, {function}, {otherwise}, ({input},))"
_FOR = """\
{result} = {input}
for _ in range({count}):
    {result} = {function}({result})"""
_AUTOCAST = """\
with torch.autocast("cpu", {dtype}, enabled={enabled}):
    {result} = {function}({input})"""


@family.operator(Block("if", _IF), common=True)
def if_else(draw: Draw) -> Drawn:
    input, keeps_type = draw.tensor(ALL), draw.chance(0.7)
    branch = Body(input, keeps_type)
    return dict(input=input, condition=flag, function=branch, otherwise=branch)


def _test_of(input: Tensor, builder: Builder) -> Ref:
    total = added(builder, builder.draw.pick("sum", "amax"), input=input)
    return added(builder, builder.draw.pick("gt", "lt"), input=total, other=builder.draw.pick(0, 2))


@family.operator(Block("torch.cond(…)", _COND), without=("torch.cond",), common=True)
def cond(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS, least=1)
    condition = draw.pick(draw.fresh((), torch.bool), partial(_test_of, input), flag)
    branch = Body(input, keeps_type=True)
    return dict(input=input, condition=condition, function=branch, otherwise=branch)


@family.operator(Block("for", _FOR), common=True)
def loop(draw: Draw) -> Drawn:
    input = draw.tensor(NUMBERS)
    return dict(input=input, count=draw.pick(2, 3, 2, 1), function=Body(input, keeps_type=True))


@family.operator(
    Block("torch._dynamo.graph_break()", "torch._dynamo.graph_break()\n{result} = {input}"),
    feature=Feature.GRAPH_BREAKS,
    common=True,
)
def graph_break(draw: Draw) -> Drawn:
    return dict(input=draw.tensor(ALL))


@family.operator(
    Block("with torch.autocast(…)", _AUTOCAST),
    without=("torch.autocast",),
    feature=Feature.AUTOCAST,
    common=True,
)
def autocast(draw: Draw) -> Drawn:
    input = draw.tensor((torch.float32, torch.bfloat16), (1, 4), least=1)
    return dict(
        input=input,
        dtype=draw.pick(torch.bfloat16, torch.bfloat16, torch.float16),
        enabled=not draw.chance(0.15),
        function=Body(input, favours=AUTOCAST_AWARE),
    )
