"""A trigger in words."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from fuzzer.identity.trigger import ANY_WRITE, Need, Trigger
from fuzzer.verdict import Kind, Verdict
from strategies.dtypes import BY_NAME, EXACT, INTEGERS, name_of
from strategies.eager import facts
from strategies.eager.facts import argument_of, is_about_argument, is_about_number

_WRONG = {
    Kind.VALUE: "wrong values",
    Kind.NONFINITE: "wrong NaN or Inf",
    Kind.DTYPE: "wrong dtype",
    Kind.SHAPE: "wrong shape",
    Kind.STRUCTURE: "wrong structure",
    Kind.MUTATION: "wrong inputs or buffers afterwards",
    Kind.ALIAS: "wrong aliasing",
    Kind.TIMEOUT: "timeout",
}
_OPERANDS = {
    facts.SCALAR: "a 0-d tensor",
    facts.EMPTY: "an empty tensor",
    facts.STRIDED: "a strided tensor",
    facts.ALIASED: "aliased operands",
}
_MANNERS = (facts.IN_PLACE, facts.KEYWORD, facts.POSITIONAL, facts.NAMED)


def title(trigger: Trigger, verdict: Verdict) -> str:
    """As in `avg_pool2d(divisor_override=…): wrong values`."""
    calls = [_call(need) for need in trigger.needs]
    if len(calls) > 4:
        calls[2:-1] = [f"{len(calls) - 3} more"]
    forms = [fact for fact in trigger.whole if fact not in (facts.BACKWARD, facts.DYNAMIC)]
    subject = ", ".join(filter(None, (" → ".join(calls), *forms))) or "any program"
    backward = " in backward" * (facts.BACKWARD in trigger.whole)
    dynamic = " with dynamic shapes" * (facts.DYNAMIC in trigger.whole)
    return f"{subject}: {_symptom(verdict)}{backward}{dynamic}"


def needs(trigger: Trigger) -> Iterator[str]:
    """All that it needs: a line for each call, and one for each fact of the whole."""
    for need in trigger.needs:
        parts = _arguments(need.facts) + [f for f in need.facts if not is_about_argument(f)]
        parts += [f"written as {' or '.join(map(spelled, need.spellings))}"] * bool(need.spellings)
        if len(need.dtypes) > len(BY_NAME) // 2:
            parts.append(f"not in {' or '.join(d for d in BY_NAME if d not in need.dtypes)}")
        elif need.dtypes:
            parts.append(f"in {' or '.join(need.dtypes)}")
        yield f"{need.op}: {'; '.join(parts)}" if parts else need.op
    yield from trigger.whole


def _call(need: Need) -> str:
    named = need.spellings and all(spelling.startswith("nn.") for spelling in need.spellings)
    shown = [fact for fact in need.facts if fact in need.key or _is_telling(fact)]
    if len(_arguments(shown)) > 3:  # a recurrent layer cannot be called without a dozen
        shown = [fact for fact in shown if fact in need.key or not is_about_argument(fact)]
    listed = ", ".join(_arguments(shown))
    text = (need.spellings[0] if named else need.op) + (f"({listed})" if listed else "")
    manners = [fact for fact in _MANNERS if fact in shown]
    if facts.NAMED in manners:
        manners = [fact for fact in manners if fact != facts.KEYWORD]
    if need.op == ANY_WRITE:
        manners = [fact for fact in manners if fact != facts.IN_PLACE]
    rest = [fact for fact in shown if not is_about_argument(fact) and fact not in _MANNERS]
    operands = [*_dtypes(need.dtypes), *(_OPERANDS.get(fact, fact) for fact in rest)]
    return " ".join([text, *manners, *[f"on {', '.join(operands)}"] * bool(operands)])


def _is_telling(fact: str) -> bool:
    return (
        is_about_number(fact)
        or facts.is_notable(fact)
        or fact.startswith((facts.LONG, facts.WEIGHT, facts.RANK))
    )


def _arguments(held: Iterable[str]) -> list[str]:
    """Less `dim=…` where `dim<0` says more."""
    said = [fact[1:] for fact in held if is_about_argument(fact)]
    names = Counter(argument_of(f".{text}") for text in said)
    return [text for text in said if not (text.endswith("=…") and names[text[:-2]] > 1)]


def _dtypes(dtypes: tuple[str, ...]) -> list[str]:
    if not dtypes or "float32" in dtypes:
        return []
    if len(dtypes) > 2 and set(dtypes) <= set(map(name_of, EXACT)):
        wide = "int64" in dtypes or len(set(dtypes) & set(map(name_of, INTEGERS))) > 3
        return ["integers" if wide else "narrow integers"]
    return [" or ".join(dtypes) if len(dtypes) <= 3 else "dtypes other than float32"]


def spelled(spelling: str) -> str:
    return re.sub(r"\{(\w+)(:\*)?\}", r"\1", spelling)


def _symptom(verdict: Verdict) -> str:
    if verdict.kind is Kind.CRASH:
        return f"crash ({verdict.site})"
    if verdict.kind is Kind.ERROR:
        raised, at, _ = verdict.site.partition(" at ")
        return f"raises {raised}" if at else verdict.site
    return _WRONG[verdict.kind or Kind.VALUE]
