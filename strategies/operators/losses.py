"""Loss functions."""

import torch
from torch import Tensor, nn

from strategies.dtypes import FLOATS, WIDE_FLOATS, Dtypes
from strategies.generate.choices import OMIT, Omit
from strategies.generate.draw import Draw
from strategies.generate.family import Drawn, Family, Rule

family = Family(__name__)

_FIRST = {"input1": "input", "anchor": "input"}


def _reduction(draw: Draw) -> str | Omit:
    return draw.maybe(draw.pick("sum", "none", "none", "mean"), 0.65)


def _margin(draw: Draw) -> float | Omit:
    return draw.option(0.5, 0.2, 1.0)


def _signs(draw: Draw, input: Tensor, shape: tuple[int, ...]) -> Tensor:
    return draw.constant(draw.values(shape, torch.bool).to(input.dtype) * 2 - 1)


def _scores(draw: Draw, dtypes: Dtypes = FLOATS, most: int = 4) -> tuple[Tensor, int, Tensor]:
    """Draw class scores, and return them with the number of classes and the target classes."""
    input = draw.tensor(dtypes, draw.pick((2, 2), (1, most)), least=1)
    samples = list(input.shape)
    classes = samples.pop(min(1, input.ndim - 1))
    return input, classes, draw.indices(samples, classes)


def _class_weights(draw: Draw, input: Tensor, classes: int) -> Tensor | Omit:
    return draw.maybe(draw.buffer(input, (classes,), (0.25, 2)), 0.4)


@family.operator(nn.NLLLoss, common=True)
def nll_loss(draw: Draw) -> Drawn:
    input, classes, target = _scores(draw)
    ignored = draw.option(0, classes - 1, 1, -1)
    if target.numel() > 1 and draw.chance(0.25):
        # Padding is marked with a class that does not exist.
        padded = target.clone()
        padded.view(-1)[-1] = -100 if ignored is OMIT else ignored
        target = draw.constant(padded)
    counted = ignored is OMIT or bool((target != ignored).any())
    return dict(
        input=input,
        target=target,
        weight=_class_weights(draw, input, classes),
        ignore_index=ignored,
        # The mean would be NaN if every target is ignored.
        reduction=_reduction(draw) if counted else "sum",
    )


@family.operator(nn.CrossEntropyLoss, common=True)
def cross_entropy(draw: Draw) -> Drawn:
    given: Drawn = dict(nll_loss(draw), label_smoothing=draw.maybe(draw.pick(0.1, 0.3, 1.0), 0.3))
    if not draw.chance(0.2):
        return given
    input = given["input"]
    soft = draw.values(input.shape, input.dtype).softmax(min(1, input.ndim - 1))
    return given | dict(target=draw.constant(soft), ignore_index=OMIT)


def _regression(**options: tuple[float, ...]) -> Rule:
    def rule(draw: Draw) -> Drawn:
        input = draw.tensor(FLOATS, least=1)
        drawn = {name: draw.option(*values) for name, values in options.items()}
        return dict(input=input, target=draw.like(input), reduction=_reduction(draw), **drawn)

    return rule


def _weighted(rule: Rule) -> Rule:
    def weighted(draw: Draw) -> Drawn:
        given = rule(draw)
        weight = draw.buffer(given["input"], given["input"].shape, (0.25, 2))
        return dict(given, weight=draw.maybe(weight, 0.15))

    return weighted


family.add("mse_loss", _weighted(_regression()), nn.MSELoss, common=True)
family.add("l1_loss", _weighted(_regression()), nn.L1Loss, common=True)
family.add("smooth_l1_loss", _regression(beta=(0.5, 2.0, 0.0)), nn.SmoothL1Loss)
family.add("huber_loss", _weighted(_regression(delta=(0.5, 2.0, 0.1))), nn.HuberLoss)


def _binary(draw: Draw, input: Tensor) -> Drawn:
    return dict(
        input=input,
        target=draw.like(input, within=(0, 1)),
        weight=draw.maybe(draw.buffer(input, draw.broadcast(input.shape), (0.25, 2)), 0.4),
        reduction=_reduction(draw),
    )


@family.operator(nn.BCELoss, common=True)
def binary_cross_entropy(draw: Draw) -> Drawn:
    return _binary(draw, draw.tensor(FLOATS, within=(0, 1), least=1))


@family.operator(nn.BCEWithLogitsLoss, common=True)
def binary_cross_entropy_with_logits(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, least=1)
    positive = draw.maybe(draw.buffer(input, input.shape[-1:], (0.25, 3)), 0.4)
    return dict(_binary(draw, input), pos_weight=positive)


@family.operator(nn.MultiLabelSoftMarginLoss)
def multilabel_soft_margin_loss(draw: Draw) -> Drawn:
    return _binary(draw, draw.tensor(FLOATS, (1, 2), least=1))


@family.operator(nn.KLDivLoss)
def kl_div(draw: Draw) -> Drawn:
    input, logarithmic = draw.tensor(FLOATS, least=1), draw.flag()
    return dict(
        input=input,
        target=draw.like(input, within=(-4, 0) if logarithmic else (0, 1)),
        reduction=draw.pick(OMIT, "batchmean", "sum", "none"),
        log_target=logarithmic,
    )


@family.operator(nn.PoissonNLLLoss)
def poisson_nll_loss(draw: Draw) -> Drawn:
    rates = draw.chance(0.4)
    input = draw.tensor(FLOATS, within=(0.1, 8) if rates else (-4, 4), least=1)
    return dict(
        input=input,
        target=draw.like(input, within=(0, 8)),
        log_input=False if rates else OMIT,
        full=draw.flag(),
        eps=draw.maybe(0.1, 0.3),
        reduction=_reduction(draw),
    )


@family.operator(nn.GaussianNLLLoss)
def gaussian_nll_loss(draw: Draw) -> Drawn:
    given = _regression(eps=(0.5, 1e-3))(draw)
    return dict(given, var=draw.like(given["input"], within=(0.1, 4)), full=draw.flag())


@family.operator(nn.SoftMarginLoss)
def soft_margin_loss(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, within=(-10, 10), least=1)
    return dict(input=input, target=_signs(draw, input, input.shape), reduction=_reduction(draw))


@family.operator(nn.HingeEmbeddingLoss)
def hinge_embedding_loss(draw: Draw) -> Drawn:
    return dict(soft_margin_loss(draw), margin=_margin(draw))


@family.operator(nn.MarginRankingLoss, renames=_FIRST)
def margin_ranking_loss(draw: Draw) -> Drawn:
    given = hinge_embedding_loss(draw)
    return dict(given, input2=draw.like(given["input"]))


@family.operator(nn.CosineEmbeddingLoss, renames=_FIRST)
def cosine_embedding_loss(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, (1, 2), least=1)
    return dict(
        input=input,
        input2=draw.like(input),
        target=_signs(draw, input, input.shape[:-1]),
        margin=_margin(draw),
        reduction=_reduction(draw),
    )


@family.operator(nn.MultiMarginLoss)
def multi_margin_loss(draw: Draw) -> Drawn:
    input, classes, target = _scores(draw, WIDE_FLOATS, most=2)
    return dict(
        input=input,
        target=target,
        p=draw.option(2),
        margin=_margin(draw),
        weight=_class_weights(draw, input, classes),
        reduction=_reduction(draw),
    )


@family.operator(nn.TripletMarginLoss, renames=_FIRST)
def triplet_margin_loss(draw: Draw) -> Drawn:
    input = draw.tensor(FLOATS, (1, 3), least=1)
    return dict(
        input=input,
        positive=draw.like(input),
        negative=draw.like(input),
        margin=_margin(draw),
        p=draw.option(1.0, 3.0),
        eps=draw.maybe(0.1, 0.3),
        swap=draw.flag(),
        reduction=_reduction(draw),
    )
