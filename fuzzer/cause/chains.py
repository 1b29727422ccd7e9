"""Whether two failures that each need several calls have one cause."""

from fuzzer.cause.needs import intersect
from fuzzer.trigger import ANY_VIEW, Need, Trigger
from strategies.catalogue import catalogue
from strategies.facts import IN_PLACE, OUT, RANK, is_about_argument


def are_one_chain(a: Trigger, b: Trigger) -> bool:
    """Calls that are right apart and wrong together meet in one rewrite, whatever they are given.

    Where a write goes astray, it is the other calls that count, and not the views on its way.
    """
    if min(len(a.needs), len(b.needs)) < 2:
        return False
    if all(any(map(_writes, each.needs)) for each in (a, b)):
        needs = a.needs + b.needs
        no_view_matters = all(map(_writes, needs)) or any(need.op == ANY_VIEW for need in needs)
        return _bystanders(a) == _bystanders(b) and (bool(_bystanders(a)) or no_view_matters)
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
    others = (need for need in trigger.needs if not _writes(need))
    return {"idle" if _is_idle(need) else need.stem for need in others if not _is_view(need)}


def _writes(need: Need) -> bool:
    return IN_PLACE in need.facts or OUT in need.facts


def _is_view(need: Need) -> bool:
    is_one = need.op in catalogue() and catalogue()[need.op].view and not _is_idle(need)
    return is_one or need.op == ANY_VIEW


def _is_idle(need: Need) -> bool:
    """It returns its input if it has nothing to do, which a backend easily takes for a copy."""
    may_alias = need.op in catalogue() and catalogue()[need.op].view
    return may_alias and need.family not in ("views", "indexing")
