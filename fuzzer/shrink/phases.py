"""The order in which the shrinker's passes run."""

from fuzzer.shrink.calls import plainer_calls
from fuzzer.shrink.forms import plainer_forms
from fuzzer.shrink.graph import cuts, outputs
from fuzzer.shrink.numbers import plainer_values
from fuzzer.shrink.shapes import plainer_leaves, smaller_shapes
from fuzzer.shrink.shrinker import Phase

# Shapes and values only make a case easier to read, so a slow backend does not wait long for them.
_COSMETIC_SECONDS = 5.0

CUTS = Phase((cuts,))
CALLS = Phase((outputs, plainer_forms, plainer_calls, plainer_leaves))
SHAPES = Phase((smaller_shapes,), _COSMETIC_SECONDS)
VALUES = Phase((plainer_values,), _COSMETIC_SECONDS)

# Values come last, because plain values can hide a failure that a smaller shape would have kept.
POLISH = (CUTS, CALLS, SHAPES, VALUES)
