"""Attention operators. Their query is the main operand, and so has the key `input`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from strategies.catalogue.spelling import Module
from strategies.dtypes import FLOATS
from strategies.generate.choices import OMIT, RejectedDrawError
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family

family = Family(__name__)

_QUERY = {"query": "input"}


def sequence(draw: Draw, rank: tuple[int, int]) -> Tensor:
    """Draw an operand of an operator that is too slow for large inputs, and reject those."""
    if draw.profile.large:
        raise RejectedDrawError("it would take too long")
    return draw.tensor(FLOATS, rank, least=1)


def _mask(draw: Draw, query: Tensor, shape: Sequence[int], *, attends: bool) -> Tensor:
    """Draw an additive or a boolean attention mask.

    A boolean mask equals `attends` where a key is attended to. The first key is never masked out,
    so no row is fully masked.
    """
    if draw.chance(0.35):
        return draw.like(query, shape)
    visible = draw.values(shape, torch.bool)
    visible[..., 0] = True
    if draw.chance(0.2):
        return draw.constant(query.new_zeros(shape).masked_fill(~visible, -math.inf))
    return draw.constant(visible == attends)


@family.operator(renames=_QUERY, common=True)
def scaled_dot_product_attention(draw: Draw) -> Drawn:
    query = sequence(draw, draw.pick((4, 4), (2, 5)))
    *batch, length, width = query.shape
    keys = draw.pick(length, draw.size())
    grouped = bool(batch) and draw.chance(0.15)
    heads = [*batch[:-1], draw.divisor(batch[-1])] if grouped else batch
    given = dict(
        input=query,
        key=draw.like(query, (*heads, keys, width)),
        value=draw.like(query, (*heads, keys, draw.pick(width, width, draw.size()))),
        scale=draw.maybe(draw.pick(1.0, 0.5, 0.1, 2.0), 0.3),
        enable_gqa=grouped or OMIT,
    )
    if draw.chance(0.4):
        shape = (*draw.broadcast(batch), draw.pick(length, length, 1), keys)
        return given | dict(attn_mask=_mask(draw, query, shape, attends=True))
    return given | dict(is_causal=draw.flag())


def _sizes(given: Mapping[str, Any]) -> Drawn:
    separate = "k_proj_weight" in given
    return dict(
        embed_dim=given["out_proj__weight"].shape[0],
        bias="in_proj_bias" in given,
        add_bias_kv="bias_k" in given,
        kdim=given["k_proj_weight"].shape[1] if separate else None,
        vdim=given["v_proj_weight"].shape[1] if separate else None,
    )


@family.operator(Module(nn.MultiheadAttention, _sizes), renames=_QUERY, common=True)
def multi_head_attention(draw: Draw) -> Drawn:
    query, batch_first = sequence(draw, draw.pick((3, 3), (2, 3))), draw.flag()
    *shape, width = query.shape
    axis = 1 if batch_first and query.ndim == 3 else 0
    length, key, value = shape[axis], query, query
    weights: Drawn = dict(in_proj_weight=(3 * width, width), out_proj__weight=(width, width))
    if draw.chance(0.5):
        shape[axis] = draw.size()
        widths = (width + 1, draw.size()) if draw.chance(0.3) else (width, width)
        key, value = (draw.like(query, (*shape, n)) for n in widths)
        if widths[0] != width:
            del weights["in_proj_weight"]
            separate = zip("qkv", (width, *widths), strict=True)
            weights |= {f"{part}_proj_weight": (width, n) for part, n in separate}
    if draw.chance(0.7):
        weights |= dict(in_proj_bias=(3 * width,), out_proj__bias=(width,))
    if draw.chance(0.1):
        weights |= dict(bias_k=(1, 1, width), bias_v=(1, 1, width))
    keys = shape.pop(axis)
    given = dict(
        input=query,
        key=key,
        value=value,
        num_heads=draw.divisor(width),
        batch_first=batch_first,
        dropout=draw.maybe(0.5, 0.1),  # A backend must ignore this in eval mode.
        add_zero_attn=draw.maybe(True, 0.1),
        need_weights=draw.option(False),
        average_attn_weights=draw.maybe(False, 0.25),
        **{name: draw.weight(query, size) for name, size in weights.items()},
    )
    if draw.chance(0.3):
        given["attn_mask"] = _mask(draw, query, (length, keys), attends=False)
    elif "bias_k" not in given and not given["add_zero_attn"] and draw.chance(0.2):
        # `is_causal` is only a hint. The result is undefined unless the mask really is causal.
        future = torch.ones(length, keys, dtype=torch.bool).triu(1)
        given |= dict(attn_mask=draw.constant(future), is_causal=True)
    if draw.chance(0.3):
        given["key_padding_mask"] = _mask(draw, query, (*shape, keys), attends=False)
    return given
