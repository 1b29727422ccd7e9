"""Whether two failures that each need several calls have one cause."""

from fuzzer.identity.cause.needs import intersect
from fuzzer.identity.trigger import ANY_VIEW, Need, Trigger
from strategies.catalogue.declarations import catalogue
from strategies.eager.facts import IN_PLACE, OUT, RANK, is_about_argument


def are_one_chain(a: Trigger, b: Trigger) -> bool:
    """Calls that are right apart and wrong together meet in one rewrite, whatever they are given.

    Where a write goes astray, it is the other calls that count, and not the views on its way.
    """
    if min(len(a.needs), len(b.needs)) < 2:
        return False
    if all(any(map(_writes, each.needs)) for each in (a, b)):
        needs = a.needs + b.needs
        no_view_matters = all(map(_writes, needs)) or any(need.op == ANY_VIEW for need in needs)
        others = _bystanders(a)
        return others == _bystanders(b) and (bool(others) or no_view_matters)
    return len(a.needs) == len(b.needs) and all(
        x.stem == y.stem and intersect(x.dtypes, y.dtypes)
        for x, y in zip(a.needs, b.needs, strict=True)
    )


def share_a_shape(a: Trigger, b: Trigger) -> bool:
    """A peculiar view, or a call on an odd rank, may mislead the calls beside it about a shape."""
    if min(len(a.needs), len(b.needs)) < 2:
        return False
    x, y = a.needs[0], b.needs[0]
    are_odd = all(any(fact.startswith(RANK) for fact in need.facts) for need in (x, y))
    return (are_odd and x.stem == y.stem) or bool(_peculiar_views(a) & _peculiar_views(b))


def _peculiar_views(trigger: Trigger) -> set[tuple[str, str]]:
    views = (need for need in trigger.needs if need.family == "views")
    return {(need.op, fact) for need in views for fact in need.key if is_about_argument(fact)}


def _bystanders(trigger: Trigger) -> set[str]:
    """Calls that return their input when they have nothing to do, such as casts, count as one."""
    found = set()
    for need in trigger.needs:
        if _writes(need) or need.op == ANY_VIEW:
            continue
        if need.op not in catalogue() or not catalogue()[need.op].view:
            found.add(need.stem)
        elif need.family not in ("views", "indexing"):
            found.add("idle")
    return found


def _writes(need: Need) -> bool:
    return IN_PLACE in need.facts or OUT in need.facts
