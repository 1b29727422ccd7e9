"""Embedding lookups and one-hot encoding."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from strategies.catalogue.spelling import Module
from strategies.dtypes import FLOATS
from strategies.generate.choices import OMIT
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family

family = Family(__name__)


def _table(draw: Draw, shape: tuple[int, ...]) -> Drawn:
    rows = draw.size(2)
    weight = draw.values((rows, draw.size()), draw.dtype(FLOATS))
    return dict(
        input=draw.indices(shape, rows, dtype=draw.pick(torch.int64, torch.int64, torch.int32)),
        weight=draw.constant(weight, "parameter"),
        padding_idx=draw.maybe(draw.integer(-rows, rows - 1), 0.3),
        scale_grad_by_freq=draw.maybe(True, 0.1),
    )


def _sizes(given: Mapping[str, Any]) -> Drawn:
    rows, width = given["weight"].shape
    return dict(num_embeddings=rows, embedding_dim=width)


@family.operator(Module(nn.Embedding, _sizes), common=True)
def embedding(draw: Draw) -> Drawn:
    return _table(draw, draw.shape(draw.pick((1, 2), (0, 3))))


@family.operator(Module(nn.EmbeddingBag, _sizes))
def embedding_bag(draw: Draw) -> Drawn:
    given = _table(draw, draw.shape((1, 2), least=1))
    input: Tensor = given["input"]
    given["mode"] = draw.pick(OMIT, "sum", "sum" if given["scale_grad_by_freq"] else "max")
    if given["mode"] == "sum":
        given["per_sample_weights"] = draw.maybe(draw.like(given["weight"], input.shape))
    if input.ndim == 1:
        starts = sorted(draw.integer(0, len(input)) for _ in range(draw.integer(0, 3)))
        ends = [len(input)] if draw.chance(0.3) else []
        given["offsets"] = draw.constant(input.new_tensor([0, *starts, *ends]))
        given["include_last_offset"] = bool(ends) or OMIT
    return given


@family.operator(common=True)
def one_hot(draw: Draw) -> Drawn:
    classes = draw.size()
    return dict(input=draw.indices(draw.shape((0, 3), least=1), classes), num_classes=classes)
