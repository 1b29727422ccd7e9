"""The order in which the shrinker's passes run."""

from fuzzer.shrink.shrinker import Phase
from strategies.edits.calls import plainer_calls
from strategies.edits.forms import plainer_forms
from strategies.edits.graph import cuts, outputs
from strategies.edits.numbers import plainer_values
from strategies.edits.shapes import plainer_leaves, smaller_shapes

# Shapes and values only make a case easier to read, so a slow backend does not wait long for them.
_COSMETIC_SECONDS = 5.0

CUTS = Phase((cuts,))
CALLS = Phase((outputs, plainer_forms, plainer_calls, plainer_leaves))
SHAPES = Phase((smaller_shapes,), _COSMETIC_SECONDS)
VALUES = Phase((plainer_values,), _COSMETIC_SECONDS)

# Values come last, because plain values can hide a failure that a smaller shape would have kept.
POLISH = (CUTS, CALLS, SHAPES, VALUES)
