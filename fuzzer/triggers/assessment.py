"""How much a failure matters to people who run real models."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fuzzer.priority import Priority
from fuzzer.triggers.wording import describe
from fuzzer.verdict import Kind
from strategies.eager.facts import Fact, Property


@dataclass(frozen=True)
class Assessment:
    priority: Priority
    reason: str


# Real models seldom meet these.
_EXOTIC = frozenset(
    {
        *map(Fact, (Property.NONFINITE, Property.HUGE, Property.ZERO_DIM, Property.EMPTY)),
        *map(Fact, (Property.STRIDED, Property.ALIASED, Property.ALIASED_INPUTS)),
        *map(Fact, (Property.PYTHON_BOOL, Property.REQUIRED_BY_KEYWORD)),
        Fact(Property.GIVEN, "out"),
    }
)
_LOUD = {Kind.CRASH: "A crash", Kind.ERROR: "An error", Kind.TIMEOUT: "A hang"}
MODEL_DTYPES = ("float32", "float16", "bfloat16", "int64", "int32", "bool")


def assess(
    kind: Kind,
    facts: Iterable[Fact],
    dtypes: Iterable[Sequence[str]],
    uncommon_ops: Iterable[str],
    is_minor: bool = False,
) -> Assessment:
    """Rate a failure by how it shows, and by what it needs.

    `dtypes` holds, for each call, the dtypes in which it fails.

    It starts as high. It drops one step if it raises an error, because the user then knows that
    something is wrong, and one step for each unusual thing that it needs. How often the fuzzer
    met it does not count: that reflects the fuzzer's habits, and not those of real models.
    """
    if is_minor or kind is Kind.NONFINITE:
        return Assessment(Priority.LOW, "Only NaN or Inf handling, a tie, or accuracy differs.")
    is_serious = kind.is_wrong_result or kind is Kind.CRASH
    what = "A silent wrong result" if kind.is_wrong_result else _LOUD[kind]
    unusual = [
        *sorted({describe(fact) for fact in facts if is_exotic(fact)}),
        *sorted({each[0] for each in dtypes if set(each).isdisjoint(MODEL_DTYPES)}),
    ]
    unusual += (f"the uncommon operator {op}" for op in sorted(set(uncommon_ops))[:1])
    steps = len(unusual) + (0 if is_serious else 1)
    needs = f"that needs {' and '.join(unusual)}" if unusual else "in a call that real models make"
    return Assessment(Priority.from_rank(max(Priority.HIGH.rank - steps, 0)), f"{what} {needs}.")


def is_exotic(fact: Fact) -> bool:
    is_empty_tuple = fact.property is Property.EQUALS and fact.value == "()"
    return (
        fact in _EXOTIC
        or is_empty_tuple
        or fact.property in (Property.NOT_FINITE, Property.INVALID)
    )
