from random import Random

import pytest

from fuzzer.results import SweepProgress
from fuzzer.search.candidates import candidates, is_float32
from fuzzer.search.steering import Steering
from fuzzer.search.sweep import Sweep
from fuzzer.triggers.assessment import is_exotic
from strategies.catalogue.declarations import catalogue
from strategies.coverage import Tally, add
from strategies.eager.facts import Fact, Property, is_notable, key_of
from strategies.eager.trace import try_trace
from strategies.edits.calls import omitting

OPS = ("add", "avg_pool2d", "bitwise_and", "cosh", "softmax")


def batches(coverage, ops=OPS, refused=None):
    """Yield the sweep's batches. Like a campaign, it starts anew from the coverage for each."""
    while True:
        steering = Steering(coverage, ())
        sweep = Sweep(ops, steering, Random(len(coverage)))
        if sweep.progress.is_done:
            return
        batch = sweep.batch(2)
        yield sweep.progress, batch
        for op, facts in (record for trace in batch for record in steering.records(trace)):
            tally = Tally(refused=1) if refused in facts else Tally(passed=1)
            add(coverage, {(op, key_of(fact)): tally for fact in facts})
        add(coverage, sweep.commit())


def facts_of(trace):
    (facts,) = trace.facts.values()
    return facts


def test_every_operator_comes_once_in_a_plain_form_before_any_comes_again():
    first = [t for done, batch in batches({}) if done.plain < done.operators for t in batch]
    by_op = {trace.program.calls[0].op: facts_of(trace) for trace in first}
    assert len(first) == len(OPS) and set(by_op) == set(OPS)
    assert not any(map(is_notable, by_op["cosh"] | by_op["add"]))
    assert Fact(Property.DTYPE, value="float32") in by_op["cosh"]


def test_then_each_spelling_and_argument_comes_and_nothing_exotic():
    later = [t for done, batch in batches({}) if done.plain == done.operators for t in batch]
    assert not any(is_exotic(fact) for trace in later for fact in facts_of(trace))
    coverage = {}
    list(batches(coverage))
    spellings = (Fact(Property.SPELLING, value=name) for name in catalogue()["cosh"].spellings)
    assert all(("cosh", key_of(fact)) in coverage for fact in spellings)
    assert ("avg_pool2d", key_of(Fact(Property.GIVEN, "divisor_override"))) in coverage
    assert ("avg_pool2d", key_of(Fact(Property.EQUALS, "ceil_mode", "True"))) in coverage


def test_a_spelling_is_tested_only_on_float32_since_another_dtype_may_be_refused():
    drawn = candidates("cosh", lambda fact: fact.property is Property.SPELLING, Random(0))
    assert {(is_float32(facts_of(each.trace)), bool(each.tests)) for each in drawn} == {
        (True, True),
        (False, False),
    }


def result(program):
    return try_trace(program).interpreter[program.outputs[0]].tolist()


@pytest.mark.parametrize("key", ["ceil_mode", "count_include_pad", "divisor_override"])
def test_each_argument_comes_in_a_call_whose_result_depends_on_it(key):
    programs = [t.program for _, batch in batches({}, ["avg_pool2d"]) for t in batch]
    given = (program for program in programs if key in program.calls[0].arguments)
    assert any(result(p) != result(omitting(p, p.calls[0].id, (key,))) for p in given)


def test_an_argument_that_is_refused_does_not_hide_the_others():
    coverage = {}
    list(batches(coverage, ["avg_pool2d"], refused=Fact(Property.EQUALS, "ceil_mode", "True")))
    for key in ("stride", "padding", "divisor_override"):
        assert coverage["avg_pool2d", key_of(Fact(Property.GIVEN, key))].passed


def test_a_finished_sweep_is_not_repeated():
    coverage = {}
    list(batches(coverage))
    assert Sweep(OPS, Steering(coverage, ()), Random(0)).progress == SweepProgress(5, 5, 5)
