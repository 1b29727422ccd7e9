import json
import statistics
from itertools import permutations
from pathlib import Path

import pytest
import torch

from fuzzer.case import read_case
from fuzzer.filing import job
from fuzzer.filing.job import file_suspect
from fuzzer.filing.suspects import suspect
from fuzzer.findings import ScriptStatus
from fuzzer.jobs import File, Target
from fuzzer.reproducer import verification
from fuzzer.results import Faulted, Filed, New, NotReproduced, Recognised
from fuzzer.run.packing import subject_of
from fuzzer.run.runner import Runner
from fuzzer.shrink.predicate import FailurePredicate
from fuzzer.verdict import Kind
from strategies.eager.trace import trace
from strategies.edits.modes import requiring_gradients, varying
from strategies.program.pack import pack
from tests.fuzzer.filing.filing import runner_of, shrink
from tests.written import Writer, body

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ten():
    with runner_of("ten", timeout=1.5) as runner:
        yield runner


def buried(plant, dtype=torch.float32):
    """The planted calls, between innocent ones."""
    w = Writer()
    x = w.call("add", w.input(2, 3, 5, 5), other=w.input(5))
    x = w.call("to", w.call("cos", w.call("flip", x, dims=(1,))), dtype=dtype)
    result = plant(w, x)
    return w.program(w.call("clone", w.call("flatten", result)), w.call("abs", w.input(4)))


def divisor(w, x):
    return w.call("avg_pool2d", x, kernel_size=(2, 3), padding=1, divisor_override=5)


def ceil_mode(w, x):
    return w.call("avg_pool2d", x, "nn.AvgPool2d", kernel_size=2, ceil_mode=True)


def alpha(w, x):
    return w.call("sub", x, "Tensor.sub", other=w.input(3, 1, 5), alpha=-3)


def view_and_write(w, x):
    w.call("mul", w.call("transpose", x, dim0=1, dim1=3), "Tensor.mul_", other=2.5)
    return x


def with_nan(w, x):
    return w.call("sigmoid", w.call("log", w.call("sub", x, other=0.5)))


CASES = {
    "value": (
        buried(divisor),
        "avg_pool2d(divisor_override=…): wrong values",
        "return F.avg_pool2d(x, 2, divisor_override=1)",
        "x = torch.tensor([1.0, 2.0, 3.0, 4.0]).reshape(1, 2, 2)",
    ),
    "shape": (
        buried(ceil_mode),
        "avg_pool2d(ceil_mode=True): wrong shape",
        "return F.avg_pool2d(x, 2, ceil_mode=True)",
        "x = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 1.0, 2.0]).reshape(1, 3, 3)",
    ),
    "argument": (
        buried(alpha),
        "sub(alpha=…): wrong values",
        "return torch.sub(x, y, alpha=2)",
        "x = torch.tensor([1.0])",
        "y = torch.tensor([2.0])",
    ),
    "error": (
        buried(lambda w, x: w.call("cumsum", x, dim=-2), torch.bool),
        "cumsum on bool: raises RuntimeError",
        "return torch.cumsum(x, 0)",
        "x = torch.tensor([True])",
    ),
    "crash": (
        buried(lambda w, x: w.call("tril", x, diagonal=-3)),
        "tril(diagonal<0): crash (SIGSEGV)",
        "return torch.tril(x, diagonal=-1)",
        "x = torch.tensor([[1.0]])",
    ),
    "timeout": (
        buried(lambda w, x: w.call("roll", x, shifts=1), torch.float16),
        "roll on float16: timeout",
        "return torch.roll(x, 1)",
        "x = torch.tensor([1.0], dtype=torch.float16)",
    ),
    "two operators": (
        buried(lambda w, x: w.call("relu", w.call("tanh", x))),
        "tanh on negative values → relu: wrong values",
        "t0 = torch.tanh(x)",
        "return torch.relu(t0)",
        "x = torch.tensor([-1.0])",
    ),
    "view and write": (
        buried(view_and_write),
        "transpose → mul in place: wrong values",
        "t0 = torch.transpose(x, 0, 0)",
        "t0.mul_(2.0)",
        "return t0",
        "x = torch.tensor([1.0])",
    ),
    "dtype": (
        buried(lambda w, x: w.call("prod", x, dim=1), torch.int8),
        "prod on int8: wrong dtype",
        "return torch.prod(x)",
        "x = torch.tensor([1], dtype=torch.int8)",
    ),
    "nonfinite": (
        buried(with_nan),
        "sigmoid on NaN or Inf: wrong NaN or Inf",
        "return torch.sigmoid(x)",
        "x = torch.tensor([torch.nan])",
    ),
}


@pytest.fixture(scope="module")
def findings(ten):
    """Each is shrunk with those before it known, as in a campaign."""
    found = {}
    for name, (program, *_) in CASES.items():
        found[name] = shrink(ten, program, found.values()).ending.finding
    return found


@pytest.mark.parametrize("name", CASES)
def test_a_planted_bug_shrinks_to_its_minimal_program(findings, name):
    _, title, *lines = CASES[name]
    finding = findings[name]
    assert (finding.title, body(finding.source)) == (title, lines)
    assert finding.minimized


def test_ten_bugs_are_ten_failures(findings):
    assert len({finding.identity for finding in findings.values()}) == 10


def test_shrinking_takes_few_runs(findings):
    assert statistics.median(finding.runs for finding in findings.values()) <= 40


def test_the_location_is_the_planted_function(findings):
    functions = {name: finding.locations[0].split()[1] for name, finding in findings.items()}
    assert functions["value"] == "divisor_ignored"
    assert functions["error"] == "cumsum_of_bool_raises"
    assert functions["two operators"] == "relu_after_tanh_dropped"
    assert all(each.startswith("planted.py:") for each in findings["value"].locations)


def test_a_crash_and_a_hang_are_located_too(findings):
    assert any(each.endswith(" low_diagonal_segfaults") for each in findings["crash"].locations)
    assert any(each.endswith(" half_roll_hangs") for each in findings["timeout"].locations)


def test_a_known_bug_is_counted_and_not_shrunk_again(ten, findings):
    w = Writer()
    program = w.program(w.call("sub", w.input(7), other=w.input(7), alpha=4))
    result = shrink(ten, program, [findings["value"], findings["argument"]])
    assert (result.ending, result.runs) == (Recognised(2), 1)


def test_a_second_bug_behind_a_known_one_is_queued(ten, findings):
    w = Writer()
    both = dict(kernel_size=2, divisor_override=5, ceil_mode=True)
    result = shrink(
        ten, w.program(w.call("avg_pool2d", w.input(1, 5, 5), **both)), [findings["shape"]]
    )
    assert result.ending.failure == 1
    (rest,) = result.suspects
    assert (
        shrink(ten, read_case(rest.case).program).ending.finding.identity
        == findings["value"].identity
    )


def test_a_known_chain_with_another_call_in_it_is_not_stored_again(ten, findings):
    w = Writer()
    tanh = w.call("tanh", w.holding(torch.tensor([1.0, 2.0])))
    w.call("neg", tanh, "Tensor.neg_")
    result = shrink(
        ten, w.program(w.call("relu", w.call("tanh", tanh))), [findings["two operators"]]
    )
    assert result.ending.failure == 1


def scaled(op):
    w = Writer()
    return w.program(w.call(op, w.input(2, 3), other=w.input(3), alpha=3))


def test_the_order_of_arrival_does_not_change_the_records():
    """Operators that share a faulty converter are one failure. Another converter is another."""
    with runner_of("converting") as runner:
        for order in permutations(["add", "sub", "rsub"]):
            stored, records = [], []
            for op in order:
                result = shrink(runner, scaled(op), stored)
                if isinstance(result.ending, New):
                    stored.append(result.ending.finding)
                    records.append({op})
                else:
                    failure = result.ending.failure
                    records[failure - 1].add(op)
                    assert result.runs <= 4
                    assert result.ending.sightings[0].title == f"{op}(alpha=…): wrong values"
            assert sorted(map(sorted, records)) == [["add", "sub"], ["rsub"]]
        alone = {op: shrink(runner, scaled(op)).ending.finding.identity for op in order}
    assert alone["add"] == alone["sub"] != alone["rsub"]


def test_spellings_that_give_different_wrong_results_are_different_failures():
    found = []
    with runner_of("two_mistakes") as runner:
        for spelling in ("F.elu", "nn.ELU"):
            w = Writer()
            elu = w.call("elu", w.holding(torch.tensor([-1.0])), spelling, alpha=2.0)
            found.append(shrink(runner, w.program(elu), found).ending.finding)
    assert [each.title.partition("(")[0] for each in found] == ["F.elu", "nn.ELU"]
    assert found[0].identity != found[1].identity


def test_of_two_bugs_in_one_program_the_other_is_queued(ten):
    w = Writer()
    product = w.call("prod", w.input(3, dtype=torch.int8), dim=0, keepdim=True)
    result = shrink(ten, w.program(alpha(w, w.input(5)), product))
    other = shrink(ten, read_case(result.suspects[0].case).program)
    titles = {result.ending.finding.title, other.ending.finding.title}
    assert titles == {CASES["argument"][1], CASES["dtype"][1]}


def test_another_symptom_of_the_same_calls_is_not_queued():
    def fused(*values):
        w = Writer()
        return w.program(w.call("relu", w.call("tanh", w.holding(torch.tensor(values)))))

    with runner_of("fusing") as runner:
        assert shrink(runner, fused(-1.0)).ending.finding.verdict.kind is Kind.ERROR
        result = shrink(runner, fused(-1.0, -2.0, -3.0))
    assert result.ending.finding.title == "tanh on negative values → relu: wrong values"
    assert result.suspects == ()


def test_out_of_time_it_hands_back_a_smaller_case(ten):
    program = CASES["value"][0]
    result = shrink(ten, program, seconds=0)
    assert result.ending.suspect.nodes < len(program.calls)
    assert result.ending.suspect.runs > 0


def test_a_program_that_passes_gives_nothing(ten):
    assert shrink(ten, buried(lambda w, x: x)) == Filed(NotReproduced(), runs=4)


def broken(*arguments, **keywords):
    raise KeyError("a bug of our own")


def test_a_fault_while_shrinking_is_not_taken_for_a_pass(ten, monkeypatch):
    monkeypatch.setattr(FailurePredicate, "holding", broken)
    ending = shrink(ten, CASES["value"][0]).ending
    assert isinstance(ending, Faulted) and "a bug of our own" in ending.fault


@pytest.mark.parametrize(("module", "name"), [(job, "infer"), (verification, "standalone")])
def test_a_confirmed_failure_outlives_a_later_fault(ten, monkeypatch, module, name):
    monkeypatch.setattr(module, name, broken)
    ending = shrink(ten, CASES["value"][0]).ending
    assert "a bug of our own" in ending.fault
    assert body(ending.finding.source) == list(CASES["value"][2:])
    assert ending.finding.script_status is ScriptStatus.NOT_RUN


def glu_of_nan():
    w = Writer()
    return w.program(w.call("glu", w.holding(torch.tensor([1.0, torch.nan]))))


def test_an_operator_that_comes_down_to_a_faulty_one_joins_its_failure():
    with runner_of("decomposing") as runner:
        first = shrink(runner, glu_of_nan())
        again = shrink(runner, glu_of_nan(), [first.ending.finding])
    assert first.ending.finding.ops == ("sigmoid",)
    assert [sighting.title for sighting in first.ending.sightings] == [
        "glu on NaN or Inf: wrong NaN or Inf"
    ]
    assert again.ending.failure == 1


def test_an_operator_that_only_fails_like_its_part_is_a_failure_of_its_own():
    with runner_of("lookalike") as runner:
        assert shrink(runner, glu_of_nan()).ending.finding.ops == ("glu",)


def test_an_error_that_follows_from_a_wrong_dtype_inside_joins_that():
    w = Writer()
    program = w.program(w.call("rot90", w.input(2, 2, dtype=torch.float16)))
    with runner_of("widening") as runner:
        first = shrink(runner, program).ending.finding
        again = shrink(runner, program, [first])
    assert first.title == "flip on float16: wrong dtype"
    assert again.ending.failure == 1


def test_a_backend_that_is_flaky_on_any_program_is_one_failure():
    stored = []
    with runner_of("flaky") as runner:
        for program, *_ in [*CASES.values()] * 2:
            ending = shrink(runner, program, stored).ending
            stored += [ending.finding] if isinstance(ending, New) else []
    assert [finding.title for finding in stored] == ["any program: wrong values (flaky)"]
    assert 0 < stored[0].rate < 1


def test_pytorch_is_blamed_for_what_it_loses_under_any_mode():
    """This holds for torch 2.13, whose `F.l1_loss` does not hand `weight=` to a mode."""
    w = Writer()
    loss = w.call("l1_loss", w.input(3), "F.l1_loss", target=w.input(3), weight=w.input(3))
    found = []
    for name in ("backward", "backward,trains=true"):
        with runner_of(name) as runner:
            found.append(shrink(runner, w.program(loss)).ending.finding)
    assert [finding.stage for finding in found] == ["torch-function"] * 2
    assert found[0].locations[0].split()[1] == "l1_loss"
    assert found[0].identity == found[1].identity


def test_a_pause_keeps_what_was_learned(ten):
    program = CASES["value"][0]
    turns = [suspect(trace(program), ten.judge(subject_of(program)), ten.target, ())]
    while turns[-1]:
        result = file_suspect(File(ten.target, turns[-1], seconds=0), ten)
        turns.append(getattr(result.ending, "suspect", None))
    assert result.ending.finding.title == CASES["value"][1]
    assert set(json.loads(turns[1].passed)) < set(json.loads(turns[-2].passed))
    assert turns[1].runs < turns[-2].runs < result.ending.finding.runs


def test_a_failure_that_needs_its_pack_shrinks_from_the_pack():
    with runner_of("crowded") as runner:
        finding = shrink(runner, pack([buried(lambda w, x: x)] * 2)).ending.finding
    assert len(read_case(finding.case).program.outputs) == 3
    assert finding.nodes <= 3


def test_a_bug_that_spoils_its_neighbours_is_not_laid_on_them():
    with runner_of("spreading") as runner:
        finding = shrink(runner, buried(lambda w, x: w.call("tanh", x))).ending.finding
    assert finding.title == "tanh: wrong values"


def test_a_wrong_gradient_shrinks_and_says_backward():
    program = requiring_gradients(buried(lambda w, x: w.call("sin", x)))
    with runner_of("backward,trains=true") as runner:
        finding = shrink(runner, program).ending.finding
    assert finding.title == "sin: wrong values in backward"
    assert body(finding.source) == [
        "return torch.sin(x)",
        "x = torch.tensor([1.0]).requires_grad_()",
    ]


def test_a_bug_at_the_second_size_shrinks_and_says_dynamic():
    program = varying(buried(lambda w, x: w.call("mean", x, dim=0)), {2})
    with runner_of("resized") as runner:
        finding = shrink(runner, program).ending.finding
    assert finding.title == "mean: wrong values with dynamic shapes"
    assert (finding.nodes, finding.verdict.kind) == (1, Kind.VALUE)
    assert finding.verdict.differences[0].place.run == 1


def test_what_a_device_does_with_a_faulty_kernel_joins_that_kernels_failure():
    def single(op, **arguments):
        w = Writer()
        return w.program(w.call(op, w.input(3, 4), **arguments))

    device = Path(__file__).parents[2] / "devices/faulty_npu.py"
    with Runner(Target(f"npu,plugin={device}")) as runner:
        first = shrink(runner, single("diag_embed")).ending.finding
        backward = requiring_gradients(single("select", dim=1, index=2))
        later = shrink(runner, backward, [first])
    assert first.title == "copy in place on a non-contiguous tensor: wrong values"
    assert later.ending.failure == 1
