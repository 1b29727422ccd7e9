"""Puts facts into words. This is the only place that does so, and nothing parses the result."""

from strategies.eager.facts import Fact, Property

_WORDS = {
    Property.SPELLING: "written as {value}",
    Property.IN_PLACE: "in place",
    Property.BY_KEYWORD: "by keyword",
    Property.BY_POSITION: "by position",
    Property.REQUIRED_BY_KEYWORD: "with required arguments by keyword",
    Property.PYTHON_BOOL: "a Python bool",
    Property.GIVEN: "{argument}=…",
    Property.DEFAULT: "{argument} given as its default",
    Property.ABSENT: "without {argument}",
    Property.EQUALS: "{argument}={value}",
    Property.BELOW_ZERO: "{argument}<0",
    Property.NEAR_ZERO: "{argument} is a small constant",
    Property.NOT_FINITE: "{argument} is NaN or Inf",
    Property.SEVERAL: "several dims",
    Property.TYPE: "{argument} is {a_value}",
    Property.NUMBER: "{argument} is a number",
    Property.INDEX: "{argument} has {a_value}",
    Property.PASSED_IN: "{argument} is a Python input",
    Property.COMPUTED: "{argument} is computed in Python",
    Property.DTYPE: "{value}",
    Property.RANK: "a {value}-d tensor",
    Property.FORMAT: "storage format {value}",
    Property.MIXED_DTYPES: "mixed dtypes",
    Property.EMPTY: "an empty tensor",
    Property.ZERO_DIM: "a 0-d tensor",
    Property.UNIT_SIZE: "a dimension of size 1",
    Property.LONG: "16 or more elements",
    Property.BROADCAST: "broadcast operands",
    Property.STRIDED: "a non-contiguous tensor",
    Property.ALIASED: "aliased operands",
    Property.WEIGHT: "a parameter or buffer",
    Property.NONFINITE: "NaN or Inf",
    Property.HUGE: "large values",
    Property.TINY: "tiny values",
    Property.NEGATIVE: "negative values",
    Property.ZERO: "zeros",
    Property.DATA_DEPENDENT: "a size that depends on the data",
    Property.RETURNS_OPERAND: "returning its input",
    Property.BACKWARD: "gradients",
    Property.DYNAMIC: "dynamic shapes",
    Property.REPEATS: "several calls",
    Property.LATER: "other {value} in a later call",
    Property.AUTOCAST: "autocast around the call",
    Property.INVALID: "{value}",
    Property.NO_INPUTS: "no inputs",
    Property.RETURNS_INPUT: "an input returned unchanged",
    Property.TUPLE_OF_ONE: "a tuple of one as the result",
    Property.ALIASED_INPUTS: "aliased inputs",
    Property.OPTION: "{argument}={value}",
    Property.INTERMITTENT: "flaky",
}


def describe(fact: Fact) -> str:
    """Return a phrase such as "dim<0", "in place" or "an empty tensor"."""
    if fact.property is Property.OPTION and fact.value == "True":
        return fact.argument
    return _WORDS[fact.property].format(
        argument=fact.argument, value=fact.value, a_value=_with_article(fact.value)
    )


def _with_article(noun: str) -> str:
    if not noun[:1].islower():  # It is Python, such as `None` or `...`.
        return noun
    return f"an {noun}" if noun[0] in "aeiou" else f"a {noun}"
