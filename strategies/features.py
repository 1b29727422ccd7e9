"""The optional forms of program, such as control flow. This module does not import torch."""

import re
from collections.abc import Iterable
from enum import StrEnum

from strategies.errors import InputError, unknown_name


class Feature(StrEnum):
    NUMBERS = "numbers"  # Python numbers and flags as inputs
    SIZES = "sizes"  # arithmetic and tests on sizes and other Python numbers
    REPEATS = "repeats"  # several calls of one module, with other inputs or with state
    DATA_DEPENDENT = "data-dependent"  # shapes and Python numbers that depend on a tensor's values
    CONTROL_FLOW = "control-flow"
    GRAPH_BREAKS = "graph-breaks"
    AUTOGRAD = "autograd"  # function transforms, checkpoints and custom backward passes
    AUTOCAST = "autocast"
    COMPLEX = "complex"  # complex tensors and Fourier transforms
    EXTRA_OPS = "extra-ops"  # `view(dtype)`, `x[i] = x[j]` and the solvers of `torch.linalg`
    BLOCKS = "blocks"  # the blocks of real networks


Features = frozenset[Feature]
NO_FEATURES: Features = frozenset()
ALL_FEATURES: Features = frozenset(Feature)
# A backend that only runs operators one after another, as a device does, can support these.
STRAIGHT_LINE: Features = frozenset({Feature.DATA_DEPENDENT, Feature.EXTRA_OPS, Feature.BLOCKS})

_BY_NAME = {"all": ALL_FEATURES, "none": NO_FEATURES} | {f.value: frozenset({f}) for f in Feature}


def parse_features(given: str | Iterable[str]) -> Features:
    """Return the features that a user has named, as in "numbers,repeats", "all" or "none"."""
    listing = f"The features are {', '.join(Feature)}, or all, or none."
    if isinstance(given, str) and not given.strip(" ,;"):
        raise InputError(f"Name at least one feature. {listing}")
    text = given if isinstance(given, str) else ",".join(map(str, given))
    names = re.findall(r"[^\s,;]+", text.lower().replace("_", "-"))
    for name in names:
        if name not in _BY_NAME:
            raise unknown_name("feature", name, _BY_NAME, listing)
    return NO_FEATURES.union(*(_BY_NAME[name] for name in names))
