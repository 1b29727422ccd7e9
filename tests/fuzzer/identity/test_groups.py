from dataclasses import replace

import torch

from fuzzer.triggers.signature import signature
from fuzzer.triggers.symptom import Symptom
from fuzzer.triggers.trigger import CallPattern, Group, Origin, Trigger
from fuzzer.verdict import Kind
from strategies.eager.facts import Fact, Property
from tests.fuzzer.filing.filing import runner_of, shrink
from tests.written import Writer


def in_place(op):
    w = Writer()
    return w.program(w.call(op, w.input(3), f"Tensor.{op}_", other=w.input(3)))


def test_comparisons_that_fail_alike_in_place_are_one_failure():
    with runner_of("uncast_writes") as runner:
        first = shrink(runner, in_place("ge")).ending.finding
        assert first.title == "any comparison in place: wrong dtype"
        assert shrink(runner, in_place("logical_or"), [first]).ending.failure == 1


def reduced(op):
    w = Writer()
    return w.program(w.call("cos", w.call(op, w.input(2, 3), dim=0)))


def test_a_bug_after_any_reduction_is_one_failure():
    with runner_of("after_reductions") as runner:
        first = shrink(runner, reduced("mean")).ending.finding
        assert first.title == "any reduction → cos: wrong values"
        assert shrink(runner, reduced("prod"), [first]).ending.failure == 1


def test_a_stand_in_that_is_refused_does_not_split_a_group():
    w = Writer()
    view = w.call("permute", w.input(2, 3), dims=(1, 0))
    program = w.program(w.call("cos", view, "Tensor.cos_"))
    with runner_of("copying_views") as runner:
        assert shrink(runner, program).ending.finding.title == "any view → any write: wrong values"


def test_calls_that_meet_a_mistake_in_either_order_are_one_failure():
    write, view = CallPattern(Group.WRITE), CallPattern(Group.VIEW, (Fact(Property.STRIDED),))
    first, second = (Trigger(Symptom(Kind.VALUE), x) for x in [(write, view), (view, write)])
    assert signature("", first) == signature("", second)
    plain = replace(first, calls=(write, CallPattern(Group.VIEW)))
    assert signature("", first) != signature("", plain)


def test_one_error_is_one_failure_whether_or_not_a_group_raises_it():
    w = Writer()
    alone = w.program(w.call("cos", w.input(3, dtype=torch.float64)))
    with runner_of("no_doubles") as runner:
        finding = shrink(runner, alone).ending.finding
    trigger = Trigger.from_json(finding.trigger)
    assert trigger.calls[0].op is Group.OPERATOR and "no_doubles" in trigger.symptom.site
    located = replace(trigger, origin=Origin("importer", code=("importer.py:cast",)))
    specific = replace(located, calls=(CallPattern("cat"), CallPattern("flip")))
    assert signature("", located) == signature("", specific)


def test_one_native_check_is_one_failure_only_if_it_takes_several_calls():
    def raised_by(*ops):
        symptom = Symptom(Kind.ERROR, "RuntimeError at node.cpp: axis out of range")
        return signature("", Trigger(symptom, tuple(map(CallPattern, ops))))

    assert raised_by("any", "any") == raised_by("amin", "sum")
    assert raised_by("any") != raised_by("amin")
