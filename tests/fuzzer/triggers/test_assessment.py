import pytest

from fuzzer.triggers.assessment import assess
from fuzzer.triggers.symptom import Symptom
from fuzzer.triggers.trigger import CallPattern, Group, Trigger
from fuzzer.verdict import Difference, Kind, Outcome, Place, Verdict
from strategies.eager.facts import Fact, Property

EMPTY, OUT = Fact(Property.EMPTY), Fact(Property.GIVEN, "out")
NO_DIMS, BIAS = Fact(Property.EQUALS, "dim", "()"), Fact(Property.GIVEN, "bias")
ZEROS = Fact(Property.EQUALS, "alpha", "0"), Fact(Property.EQUALS, "beta", "0")
BACKWARD = Fact(Property.BACKWARD)


def rated(*calls, kind=Kind.VALUE, facts=(), minor=False):
    calls = tuple(CallPattern(each) if isinstance(each, str) else each for each in calls)
    wrong = Difference(Place("output", 0), kind, "", "", "", minor=minor)
    return assess(Trigger(Symptom(kind), calls, facts), Verdict(Outcome.FAIL, kind, "", (wrong,)))


@pytest.mark.parametrize(
    ("assessed", "priority", "reason"),
    [
        (rated("linear"), "high", "A silent wrong result in a call of these architectures: llama"),
        (rated("conv2d", "batch_norm", facts=(BACKWARD,)), "high", "resnet"),
        (rated(CallPattern("softmax", dtypes=("bfloat16",))), "high", "architectures"),
        (rated(CallPattern(Group.VIEW), "linear"), "high", "architectures"),
        (rated("relu", kind=Kind.CRASH), "high", "A crash"),
        (rated("relu", kind=Kind.ERROR), "medium", "An error in a call"),
        (rated(CallPattern("addmm", ZEROS)), "medium", "no surveyed architecture"),
        (rated("cross_entropy", "conv2d"), "medium", "no surveyed architecture"),
        (rated(CallPattern("relu", (EMPTY,))), "medium", "needs an empty tensor"),
        (rated(CallPattern("add", dtypes=("int8", "uint8"))), "medium", "needs int8"),
        (rated("erfinv"), "medium", "the uncommon operator erfinv"),
        (rated(CallPattern("sum", (NO_DIMS, OUT))), "low", "dim=() and out=…"),
        (rated(CallPattern("relu", (EMPTY,)), kind=Kind.ERROR), "low", "An error that needs"),
        (rated("relu", kind=Kind.NONFINITE), "low", "NaN or Inf"),
        (rated("relu", minor=True), "low", "accuracy"),
    ],
)
def test_only_what_an_architecture_meets_is_high(assessed, priority, reason):
    assert assessed.priority == priority
    assert reason in assessed.reason


def test_what_more_architectures_meet_weighs_more():
    triggers = (
        "cross_entropy",
        CallPattern("conv2d", (BIAS,)),
        "conv3d",
        CallPattern("addmm", ZEROS),
    )
    weights = [rated(each).weight for each in triggers]
    assert weights == sorted(set(weights), reverse=True)
