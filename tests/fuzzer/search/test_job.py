import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import accumulate

import pytest

from fuzzer import worker
from fuzzer.case import read_case
from fuzzer.jobs import DEFAULT_MODES, File, Fuzz, Known, Mode, Probe, Retest, Scope, Target
from fuzzer.search.steering import RETRY, Steering
from fuzzer.verdict import Kind, Outcome
from fuzzer.yields import following
from strategies.coverage import ANY, Tally
from strategies.eager.facts import Fact, Property, key_of
from tests.written import PLANTED

pytestmark = pytest.mark.slow


def perform(job):
    result = worker.perform(job, lambda: False)
    assert result.fault is None
    return result.report or result


def job(function, ops, cases, modes=DEFAULT_MODES, **more):
    scope = Scope(ops, ("float32",), modes)
    return Fuzz(Target(f"{PLANTED}:{function}"), 1, 600, cases, scope, **more)


def campaign(first):
    """Yield the results of further jobs. A source may have to wait for its turn."""
    yields = {}
    for seed in range(60):
        yield (result := perform(replace(first, seed=seed, yields=yields)))
        yields = following(yields, result.yields)


def first_suspects(first):
    return next(each.suspects for each in campaign(first) if each.suspects)


@pytest.fixture(scope="module", autouse=True)
def _closed():
    yield
    worker.close()


def test_a_sound_backend_gives_no_suspect():
    result = perform(job("sound", None, 300))
    assert result.suspects == []
    assert result.verdicts.total() == 300
    assert result.verdicts[Outcome.PASS] > 280
    assert result.operators >= result.verdicts[Outcome.PASS] - 5


def test_jobs_of_one_batch_each_still_take_the_sources_in_turn():
    brief = replace(job("sound", ("sin",), 300), seconds=0)
    names = accumulate((set(each.yields) for each in campaign(brief)), set.union)
    assert any(len(each) >= 3 for each in names)


def test_it_finds_a_bug_and_then_steers_around_it(monkeypatch):
    # Longer programs avoid a wrong call even without its trigger, so compare single calls.
    monkeypatch.setattr("fuzzer.search.job.next_source", lambda *_: "calls")
    first = job("ten", ("sub", "add", "sin"), 300)
    found = perform(first)
    assert {suspect.ops for suspect in found.suspects} == {("sub",)}
    finding = perform(File(first.target, found.suspects[0], 600)).ending.finding
    assert finding.title == "sub(alpha=…): wrong values"

    going_on = replace(first, seed=2, cases=600, coverage=found.coverage)
    unsteered = perform(going_on)
    later = perform(replace(going_on, known=(Known(7, finding.trigger),)))
    assert later.verdicts[Outcome.FAIL] < unsteered.verdicts[Outcome.FAIL] / 4
    assert later.recurred.keys() <= {7}
    assert later.coverage["sub", ANY].passed > 30  # the rest of the operator is still tried

    assert perform(Retest(first.target, finding.case)).verdict.kind is Kind.VALUE
    sound = Target(f"{PLANTED}:sound")
    assert perform(Retest(sound, finding.case)).verdict.outcome is Outcome.PASS


def test_a_refusal_is_laid_on_its_operator_and_then_avoided():
    first = job("refuses_cos", ("cos", "sin", "abs", "neg"), 120)
    learned = perform(first)
    refused = Counter({op: t.refused for (op, fact), t in learned.coverage.items() if fact == ANY})
    assert list(+refused) == ["cos"]
    assert learned.suspects == []
    later = perform(replace(first, seed=2, coverage=learned.coverage))
    assert later.verdicts[Outcome.UNSUPPORTED] < learned.verdicts[Outcome.UNSUPPORTED] / 4


def test_the_refusal_of_one_spelling_does_not_shut_out_the_others():
    shared = {Fact(Property.DTYPE, value="float32"), Fact(Property.RANK, value="4")}
    function, module = ({Fact(Property.SPELLING, value=n), *shared} for n in ("F.elu", "nn.ELU"))
    refused = {("elu", key): Tally(refused=20) for key in (ANY, *map(key_of, function))}
    steering = Steering({("sin", ANY): Tally(passed=200)} | refused, ())
    assert steering.cautious("elu", function) == RETRY
    assert steering.cautious("elu", module) > 3 * RETRY


def test_longer_programs_avoid_a_wrong_result_that_has_no_trigger_yet():
    plain, wrong = Fact(Property.DTYPE, value="float32"), Fact(Property.GIVEN, "alpha")
    coverage = {
        ("add", ANY): Tally(passed=40, failed=3),
        ("add", key_of(plain)): Tally(passed=40, failed=3),
        ("add", key_of(wrong)): Tally(failed=3),
    }
    steering = Steering(coverage, ())
    assert steering.cautious("add", {plain, wrong}) == RETRY
    assert steering.cautious("add", {plain}) > 0.5


def test_a_failure_that_vanishes_outside_its_pack_is_kept_with_the_neighbours_that_it_needs():
    result = perform(job("crowded", ("sin", "abs"), 60))
    assert 3 <= len(read_case(result.suspects[0].case).program.outputs) <= 8


@pytest.mark.parametrize(
    ("function", "op", "ending"),
    [("backward,trains=true", "sin", "in backward"), ("resized", "mean", "with dynamic shapes")],
)
def test_a_share_of_cases_has_gradients_or_dynamic_shapes(function, op, ending):
    warm = perform(job(function, (op, "neg"), 40, modes=(Mode.PLAIN,)))
    assert warm.suspects == []
    first = job(function, (op, "neg"), 200, coverage=warm.coverage)
    suspect = min(first_suspects(first), key=lambda suspect: suspect.nodes)
    finding = perform(File(first.target, suspect, 600)).ending.finding
    assert finding.ops == (op,)
    assert finding.title.endswith(ending)


def test_a_bug_that_needs_an_option_is_found_titled_with_it_and_reproduced(tmp_path):
    first = job("optimising", ("cumsum", "neg"), 200)
    assert (
        perform(replace(first, cases=150, scope=replace(first.scope, draws_options=False))).suspects
        == []
    )
    suspect = first_suspects(first)[0]
    finding = perform(File(first.target, suspect, 600)).ending.finding
    assert finding.title == "cumsum with level=2: wrong values"
    assert read_case(finding.case).program.options == (("level", 2),)
    assert perform(Retest(first.target, finding.case)).verdict.kind is Kind.VALUE
    (script := tmp_path / "repro.py").write_text(finding.script)
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 1


def test_a_mode_that_the_backend_lacks_is_reported():
    result = perform(job("sound", None, 5, modes=(Mode.DYNAMIC,)))
    assert result.unavailable == "It has no dynamic mode."


def test_a_hang_costs_one_batch_and_is_handed_on():
    target = Target(f"{PLANTED}:ten", timeout=1)
    result = perform(Fuzz(target, 1, 600, 1, Scope(("roll",), ("float16",))))
    assert [suspect.kind for suspect in result.suspects] == [Kind.TIMEOUT]


def test_operators_that_take_none_of_the_dtypes_are_reported():
    result = worker.perform(job("sound", ("bitwise_and",), 50), lambda: False)
    assert "those dtypes" in result.unavailable


def test_a_missing_function_is_reported():
    assert "absent" in perform(Probe(Target(f"{PLANTED}:absent"))).unavailable
