"""A pack's results are laid on the members that they belong to."""

from dataclasses import replace

import pytest

from fuzzer.jobs import Target
from fuzzer.observation.observe import EAGER, observe
from fuzzer.oracle.reference import Reference
from fuzzer.oracle.replay import rerun
from fuzzer.run.members import Pack
from fuzzer.run.packing import PackRunner
from fuzzer.run.runner import Runner
from tests.written import PLANTED, Writer

pytestmark = pytest.mark.slow


def member(op):
    w = Writer()
    return w.program(w.call(op, w.input(3)))


def normalised():
    w = Writer()
    statistics = {"running_mean": w.input(2), "running_var": w.input(2)}
    return w.program(w.call("batch_norm", w.input(4, 2), **statistics, training=True))


@pytest.fixture
def replayed(monkeypatch):
    """The source of each replay."""
    sources = []

    def noting(subject, *others):
        sources.append(subject.source)
        return observe(subject, *others)

    monkeypatch.setattr(rerun, "observe", noting)
    return sources


def test_only_the_members_in_doubt_are_replayed(replayed):
    pack = Pack([member("cos"), member("sin"), normalised(), member("tanh"), member("exp")])
    subject = pack.subject()
    seen = observe(subject, None)
    spoiled = [place for place in seen.values if pack.owner(place) in (2, 4)]
    wrong = {at: replace(seen.values[at], array=seen.values[at].array + 1) for at in spoiled}
    verdict = Reference(subject).judge(replace(seen, values=seen.values | wrong), EAGER.traits)
    assert [difference.place for difference in verdict.differences] == spoiled
    assert replayed and not any("cos" in source or "tanh" in source for source in replayed)


def test_a_wrong_dtype_needs_no_replay(replayed):
    subject = Pack([member("cos")]).subject()
    seen = observe(replace(subject, source=subject.source.replace("(x)", "(x.double())")), None)
    assert (Reference(subject).judge(seen, EAGER.traits).kind, replayed) == ("dtype", [])


def test_a_write_out_of_bounds_is_laid_on_the_member_that_wrote():
    with Runner(Target(f"{PLANTED}:overrunning")) as runner:
        verdicts = PackRunner(runner).packed([member(op) for op in ("cos", "sin", "tanh", "exp")])
    assert [verdict.outcome for verdict in verdicts] == ["pass", "fail", "pass", "pass"]
    assert "write out of bounds" in verdicts[1].explanation


def test_each_line_of_forward_belongs_to_the_member_whose_call_it_makes():
    members = [member("cos"), normalised(), member("tanh")]
    pack = Pack(members)
    lines = dict(enumerate(pack.subject().source.splitlines(), 1))
    for position, op in enumerate(("cos(", "batch_norm(", "tanh(")):
        assert pack.owners_of_lines([n for n in lines if op in lines[n]]) == {position}
    assert not pack.owners_of_lines([n for n in lines if "def " in lines[n]])


@pytest.mark.parametrize(("backend", "package"), [("onnx", "onnxscript"), ("tvm-export", "tvm")])
def test_the_member_that_an_importer_refuses_is_found_without_a_search(backend, package):
    pytest.importorskip(package)
    w = Writer()
    refused = w.program(w.call("erfinv", w.call("tanh", w.input(3))))
    others = [member(op) for op in ("cos", "sin", "tanh", "exp", "neg", "abs", "relu")]
    with Runner(Target(backend)) as runner:
        pack = Pack(members := [*others[:3], refused, *others[3:]])
        run = runner.run(pack.subject(), timeout=60)
        assert run.verdict.outcome == "unsupported"
        assert pack.owners_of_lines(run.seen.culprits) == {3}
        verdicts = PackRunner(runner).packed(members)
        assert runner.runs == 3
    assert [i for i, verdict in enumerate(verdicts) if verdict.outcome != "pass"] == [3]
