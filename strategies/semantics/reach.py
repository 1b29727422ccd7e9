"""Which elements of a result read the marked elements of an operand."""

import torch
import torch.nn.functional as F
from torch import Tensor

from strategies.semantics.call import AtenCall


def convolved(call: AtenCall, image: Tensor, weight: Tensor) -> Tensor:
    """Where a marked element of the image or of the weight is a factor of some term."""
    ones = torch.ones_like
    return (_counted(call, image, ones(weight)) + _counted(call, ones(image), weight)) > 0.5


def convolved_with_zeros(call: AtenCall, image: Tensor, weight: Tensor) -> Tensor:
    """Where a kernel may multiply a marked element by a zero that it pads or dilates with."""
    given, ones = call.arguments, torch.ones_like
    dilation = list(given["dilation"]) * (weight.dim() - 2)  # one number may stand for all
    extent = [(size - 1) * step + 1 for size, step in zip(weight.shape[2:], dilation, strict=False)]
    solid = torch.ones(*weight.shape[:2], *extent)
    holes = _counted(call.having(dilation=[1] * len(extent)), image, solid)
    holes -= _counted(call, image, ones(weight))

    # A marked weight meets a zero wherever it does not meet an element of the image.
    if given["transposed"]:
        marked = weight.unflatten(0, (given["groups"], -1)).transpose(1, 2).flatten(0, 1)
    else:
        marked = weight
    per_channel = marked.flatten(1).sum(1).view(-1, *[1] * len(extent))
    unmet: Tensor = per_channel - _counted(call, ones(image), weight)
    return (holes > 0.5) | (unmet > 0.5)


def _counted(call: AtenCall, image: Tensor, weight: Tensor) -> Tensor:
    plain = call.without_outs().having(input=image.double(), weight=weight.double(), bias=None)
    counts: Tensor = plain.run()
    return counts


def blended(call: AtenCall, image: Tensor) -> Tensor:
    """The total weight that an interpolation gives to the marked elements of its image."""
    others = {"grid": call.arguments["grid"].double()} if "grid" in call.arguments else {}
    weights: Tensor = (
        call.without_outs().having(self=image.double(), input=image.double(), **others).run()
    )
    return weights


def scores(query: Tensor, key: Tensor) -> Tensor:
    """The product of each query with each key of its head, which grouped queries share."""
    if query.dim() > 2 and key.dim() > 2 and 1 < key.shape[-3] < query.shape[-3]:
        key = key.repeat_interleave(query.shape[-3] // key.shape[-3], -3)
    return query @ key.mT


def grown(image: Tensor, by: int) -> Tensor:
    """The marked elements of an image, and those within so many steps of them on each axis."""
    pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[image.dim() - 3]
    reached: Tensor = pool(image.double(), 2 * by + 1, stride=1, padding=by)
    return reached > 0
