"""Facts: small typed statements about a call or a program. This module imports no torch.

Coverage counts facts, steering prefers calls with untried ones, and a failure's trigger lists
those that it needs. `strategies.eager.inspection` works out which facts hold, and
`fuzzer.triggers.wording` puts them into words.
"""

from enum import StrEnum
from functools import cache
from typing import NamedTuple


class Property(StrEnum):
    """What a fact is about. The values are stored in databases, so they must never change."""

    # How the call is written.
    SPELLING = "spelling"
    IN_PLACE = "in_place"
    BY_KEYWORD = "by_keyword"  # an argument that could go by position is passed by keyword
    BY_POSITION = "by_position"  # an optional argument is passed by position
    REQUIRED_BY_KEYWORD = "required_by_keyword"
    PYTHON_BOOL = "python_bool"  # True or False stands where a number could

    # One argument, which the fact names.
    GIVEN = "given"  # an optional argument is given, and differs from its default
    DEFAULT = "default"  # it is given, and equals its default
    ABSENT = "absent"  # an optional weight or bias is not given
    EQUALS = "equals"
    BELOW_ZERO = "below_zero"
    NEAR_ZERO = "near_zero"
    NOT_FINITE = "not_finite"
    SEVERAL = "several"  # it lists more than one dimension
    TYPE = "type"  # "int", "float" or "tensor", where an argument may be any of them
    NUMBER = "number"  # the first operand is a Python number
    INDEX = "index"  # the kind of one item of a subscript
    PASSED_IN = "passed_in"  # it holds a Python number that is an input
    COMPUTED = "computed"  # it holds a Python number that an earlier call has computed

    # The tensors that the call reads.
    DTYPE = "dtype"
    RANK = "rank"
    FORMAT = "format"  # a device's storage format
    MIXED_DTYPES = "mixed_dtypes"
    EMPTY = "empty"
    ZERO_DIM = "zero_dim"
    UNIT_SIZE = "unit_size"  # a dimension has size 1
    LONG = "long"  # long enough to be vectorised
    BROADCAST = "broadcast"
    STRIDED = "strided"
    ALIASED = "aliased"
    WEIGHT = "weight"  # a parameter or a buffer
    NONFINITE = "nonfinite"
    HUGE = "huge"
    TINY = "tiny"
    NEGATIVE = "negative"
    ZERO = "zero"
    DATA_DEPENDENT = "data_dependent"  # a shape or a number depends on the values of a tensor
    RETURNS_OPERAND = "returns_operand"  # the result is an operand itself, which is left unchanged

    # The program as a whole.
    BACKWARD = "backward"
    DYNAMIC = "dynamic"
    REPEATS = "repeats"  # the module is called several times
    LATER = "later"  # what is different about the inputs of a later call
    AUTOCAST = "autocast"  # around the call
    INVALID = "invalid"  # eager rejects the call by this check
    NO_INPUTS = "no_inputs"
    RETURNS_INPUT = "returns_input"
    TUPLE_OF_ONE = "tuple_of_one"
    ALIASED_INPUTS = "aliased_inputs"
    OPTION = "option"  # an option of the backend, which the fact names
    INTERMITTENT = "intermittent"  # only repeated runs can show this

    # Counted in the coverage only.
    ANY = ""  # holds of every call
    KNOWN = "known"  # the call meets the trigger of the failure with this id
    SWEPT = "swept"  # the sweep has finished this pass for the operator


# Most calls have some of these by chance, so a call that has them is still a plain one.
_INCIDENTAL = frozenset(
    {
        *(Property.SPELLING, Property.BY_KEYWORD, Property.TYPE, Property.DTYPE, Property.RANK),
        *(Property.UNIT_SIZE, Property.LONG, Property.BROADCAST, Property.WEIGHT),
        *(Property.NEGATIVE, Property.ZERO, Property.DATA_DEPENDENT, Property.RETURNS_OPERAND),
        Property.ABSENT,
    }
)


class Fact(NamedTuple):
    """For example, `Fact(Property.EQUALS, "mode", "'nearest'")` or `Fact(Property.EMPTY)`."""

    property: Property
    argument: str = ""
    value: str = ""


Facts = frozenset[Fact]


def is_notable(fact: Fact) -> bool:
    """Whether a plain call lacks this fact. The shrinker removes such facts, and never adds one."""
    return fact.property not in _INCIDENTAL


def value_of(facts: Facts, property: Property) -> str | None:
    """Return the value of a property that a call has at most once, such as its dtype."""
    return next((fact.value for fact in facts if fact.property is property), None)


@cache
def key_of(fact: Fact) -> str:
    """Return the key under which the coverage counts a fact, such as "dtype=float32"."""
    about = f"{fact.property}:{fact.argument}" if fact.argument else str(fact.property)
    return f"{about}={fact.value}" if fact.value else about
