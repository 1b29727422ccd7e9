"""Whether two failures that each need several calls have one cause."""

from fuzzer.cause.needs import intersect
from fuzzer.trigger import ANY_VIEW, Need, Trigger
from strategies.catalogue import catalogue
from strategies.facts import IN_PLACE, OUT


def are_one_chain(a: Trigger, b: Trigger) -> bool:
    """Calls that are right apart and wrong together meet in one rewrite, whatever they are given.

    Where a write goes astray, it is the other calls that count, and not the views on its way.
    """
    if min(len(a.needs), len(b.needs)) < 2:
        return False
    if all(any(map(_writes, each.needs)) for each in (a, b)):
        return bool(_bystanders(a)) and _bystanders(a) == _bystanders(b)
    return len(a.needs) == len(b.needs) and all(
        x.stem == y.stem and intersect(x.dtypes, y.dtypes)
        for x, y in zip(a.needs, b.needs, strict=True)
    )


def _bystanders(trigger: Trigger) -> set[str]:
    return {need.stem for need in trigger.needs if not (_writes(need) or _is_view(need))}


def _writes(need: Need) -> bool:
    return IN_PLACE in need.facts or OUT in need.facts


def _is_view(need: Need) -> bool:
    """A cast is a view only if it has nothing to do."""
    is_one = need.op in catalogue() and catalogue()[need.op].view and need.family != "casts"
    return is_one or need.op == ANY_VIEW
