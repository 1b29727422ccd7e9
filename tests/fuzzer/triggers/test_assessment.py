import pytest

from fuzzer.triggers.assessment import assess
from fuzzer.verdict import Kind
from strategies.eager.facts import Fact, Property

ALPHA, EMPTY = Fact(Property.GIVEN, "alpha"), Fact(Property.EMPTY)
NO_DIMS, OUT = Fact(Property.EQUALS, "dim", "()"), Fact(Property.GIVEN, "out")


def rated(kind, facts=(), dtypes=("float32",), uncommon=(), is_minor=False):
    assessment = assess(kind, facts, [dtypes], uncommon, is_minor)
    return assessment.priority, assessment.reason


@pytest.mark.parametrize(
    ("assessed", "priority", "reason"),
    [
        (rated(Kind.VALUE, [ALPHA]), "high", "A silent wrong result in a call that real models"),
        (rated(Kind.CRASH), "high", "A crash"),
        (rated(Kind.SHAPE, dtypes=("int8", "int64")), "high", "real models"),
        (rated(Kind.ERROR, [ALPHA]), "medium", "An error"),
        (rated(Kind.VALUE, [EMPTY]), "medium", "needs an empty tensor"),
        (rated(Kind.VALUE, dtypes=("int8", "uint8")), "medium", "needs int8"),
        (rated(Kind.VALUE, uncommon=["erfinv"]), "medium", "the uncommon operator erfinv"),
        (rated(Kind.VALUE, [NO_DIMS, OUT]), "low", "dim=() and out=…"),
        (rated(Kind.ERROR, [EMPTY]), "low", "An error that needs an empty tensor"),
        (rated(Kind.NONFINITE), "low", "NaN or Inf"),
        (rated(Kind.VALUE, is_minor=True), "low", "accuracy"),
    ],
)
def test_each_unusual_need_lowers_the_priority(assessed, priority, reason):
    assert assessed[0] == priority
    assert reason in assessed[1]
