"""Decides when two failures are one: they are if their signatures are equal, and only then.

A signature is made of what was observed: the first wrong stage, the backend's code that handles
the call, and the facts that the failure needs. It holds no line number and nothing about other
failures, so it survives an upgrade and does not depend on the order in which failures are found.
A duplicate costs a reader ten seconds, but a wrong merge hides a bug. So where the evidence is
weak, two failures get different signatures, and are only shown as related.
"""

import hashlib
import json
import re
from typing import NamedTuple

from fuzzer.triggers.trigger import CallPattern, Group, Origin, Trigger
from fuzzer.verdict import Kind
from strategies.eager.facts import Fact, Property

# These say when a wrong formula can be seen, rather than which mistake it is.
_VISIBILITY = (Property.NEGATIVE, Property.ZERO, Property.LONG, Property.UNIT_SIZE)
_NONFINITE, _MIXED = Fact(Property.NONFINITE), Fact(Property.MIXED_DTYPES)
_MANNERS = frozenset({Fact(Property.BY_KEYWORD), Fact(Property.BY_POSITION)})


class Signature(NamedTuple):
    backend: str  # empty if the stage is PyTorch's own, so that backends share the signature
    stage: str | None
    culprit: tuple[str, ...]  # the backend's code where it is known, and otherwise the operators
    site: str  # of an error or a crash
    needs: tuple[tuple[Fact, ...], ...]  # of the calls, and then of the program

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self).encode()).hexdigest()[:32]


def signature(backend: str, trigger: Trigger) -> Signature:
    origin = trigger.origin or Origin()
    backend = "" if origin.is_shared else backend
    kind, site = trigger.symptom
    if origin.is_proven:
        # Very different programs lead the same rewrites into the same mistake.
        return Signature(backend, origin.stage, origin.code, site or kind, ())
    ops = tuple(call.op for call in trigger.calls)
    if form := _misread_form(trigger):
        # One fix reads the arguments of this form, whichever of them happened to show it.
        return Signature(backend, origin.stage, origin.code or ops, site, ((form,), trigger.facts))
    if trigger.ignored:
        # One fix reads the argument, whichever of its values showed that it is not read.
        ignored = ((Fact(Property.GIVEN, trigger.ignored),),)
        return Signature(backend, origin.stage, _any_rank(origin.code or ops), "", ignored)
    is_general = all(isinstance(op, Group) for op in ops)
    if kind is Kind.ERROR and is_general and origin.code and not site:
        # Each member raises in its own way, and needs other operands to do so.
        groups = sorted({*ops} - {Group.OPERATOR})
        return Signature(backend, origin.stage, (*origin.code, *groups), site, (trigger.facts,))
    if kind is Kind.ERROR and (not is_general or (origin.code and site)):
        # One exception from one function is one mistake, whichever argument leads to it.
        # Many converters can trip one native check, but few mistakes need several calls to do so.
        callers = ops if len(ops) == 1 or not site else ()
        return Signature(backend, origin.stage, origin.code or callers, site, ())
    code = () if is_general else origin.code  # That is only the code of one member.
    needs = (*(_needs(call, kind) for call in trigger.calls), trigger.facts)
    if len(ops) > 1:
        # The same calls meet a mistake in several orders, and one's operand is often the other's.
        ops = tuple(sorted(set(ops)))
        needs = (tuple(sorted({fact for call in needs[:-1] for fact in call})), trigger.facts)
    # Code that several operators share can fail for each of them in a different way. Only a
    # common need shows that the mistake is in the shared part.
    culprit = code if code and any(needs) else (*code, *ops)
    return Signature(backend, origin.stage, culprit, site, needs)


def _misread_form(trigger: Trigger) -> Fact | None:
    """Return the spelling of a call that needs an argument, and is right if written another way."""
    if len(trigger.calls) != 1 or trigger.symptom.kind is Kind.ERROR:
        return None
    (call,) = trigger.calls
    is_right_otherwise = call.spellings or not _MANNERS.isdisjoint(call.facts)
    if is_right_otherwise and any(fact.argument for fact in call.facts):
        return Fact(Property.SPELLING, value=min(call.spellings, default=call.op))
    return None


def _any_rank(names: tuple[str, ...]) -> tuple[str, ...]:
    """An argument that `conv1d`, `conv2d` and `conv3d` all ignore is added to them together."""
    return tuple(re.sub(r"[123](?=[dD](\b|_))", "N", name) for name in names)


def _needs(call: CallPattern, kind: Kind) -> tuple[Fact, ...]:
    if kind is Kind.NONFINITE and _NONFINITE in call.facts:
        return (_NONFINITE,)  # The other needs only let such a value through to the result.
    needs = [fact for fact in call.facts if fact.property not in _VISIBILITY]
    # Which of several dtypes is the call's own depends on the order of its operands.
    if (dtype := call.plainest_dtype) and dtype != "float32" and _MIXED not in needs:
        needs.append(Fact(Property.DTYPE, value=dtype))
    return tuple(needs)
