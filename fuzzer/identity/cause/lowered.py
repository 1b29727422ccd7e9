"""Whether two calls fail in one operator of the backend, going by what each is translated to."""

from fuzzer.identity.cause.needs import are_typed_alike
from fuzzer.identity.effect import UNPROMOTED
from fuzzer.identity.trigger import Need, Trigger
from strategies.eager.facts import IN_PLACE, is_about_argument, is_notable


def are_lowered_alike(a: Trigger, b: Trigger) -> bool:
    (x,), (y,) = a.needs, b.needs
    if not (a.lowered and b.lowered and are_typed_alike(x, y)) or a.effect != b.effect:
        return False
    if x.op == y.op:
        return a.lowered == b.lowered and a.effect.startswith(UNPROMOTED)
    if a.lowered == b.lowered and _arguments(x) & _arguments(y):
        return True  # two names for one converter
    return _is_part_of(a, b) or _is_part_of(b, a)


def _is_part_of(inner: Trigger, outer: Trigger) -> bool:
    """The operators of one fail on odd operands, and the other runs them on the same."""
    (x,), (y,) = inner.needs, outer.needs
    # Of several operators, the one at fault may not be among those that both have.
    is_part = len(inner.lowered) == 1 and inner.lowered[0] in outer.lowered
    if not (is_part or inner.lowered == outer.lowered) or _arguments(x) or _arguments(y):
        return False
    if _operands(x) or _operands(y):
        return _operands(x) == _operands(y)
    return all(need.dtypes and "float32" not in need.dtypes for need in (x, y))


def _arguments(need: Need) -> set[str]:
    """Less `size=()` and the like, which only make an operand odd."""
    given = filter(is_about_argument, filter(is_notable, need.key))
    return {fact for fact in given if not (fact.endswith("=()") and _operands(need))}


def _operands(need: Need) -> set[str]:
    return {fact for fact in need.key if not is_about_argument(fact) and fact != IN_PLACE}
