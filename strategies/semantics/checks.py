"""The documented requirements that eager checks, each known by the message of its error.

Other errors promise nothing. A kernel that is missing for a dtype, for example, may well exist on
another backend.
"""

import re

CHECKS = {
    "a dimension out of range": "Dimension out of range",
    "a repeated dimension": "appears multiple times|repeated dim|duplicate dims",
    "an index out of range": (
        r"out of bounds|index (-?\d+ )?out of range (in|for)|out of range: tried"
        "|Class values must be"
    ),
    "an integer division by zero": "^ZeroDivisionError$",
    "a value outside its domain": (
        "should be between 0 and 1|not positive-definite|negative integer powers"
        "|repeats can not be negative|only supports 1-d non-negative"
    ),
    "sizes that do not match": (
        "must match the (existing )?size|shapes cannot be multiplied|Sizes of tensors must match"
        "|size mismatch|shape mismatch|inconsistent tensor size|is invalid for input of size"
        "|expects each tensor to be equal size|doesn't match the broadcast shape"
        "|Expected size for first two|to match target batch_size|must be the same as input size"
        "|channels, but got|to sum exactly to"
    ),
    "dtypes that do not match": "same dtype|same scalar type|can't be cast to the desired output",
    "an argument out of range": (
        "(must|should|has to) be (non-?negative|positive|greater than|at most|between)"
        "|k (is )?out of range|exceeds dimension size|negative (dimension|padding)"
    ),
}


def check_of(error: BaseException) -> str | None:
    """Return the name of the check that has raised this error, if it is a documented one."""
    return next((name for name, words in CHECKS.items() if re.search(words, str(error))), None)
