import pytest

from fuzzer.backends.base import Backend, Traits
from fuzzer.observation.observe import observe
from fuzzer.oracle.reference import EagerError, Reference
from fuzzer.oracle.replay import rounding
from fuzzer.subject import Subject
from fuzzer.verdict import Place

X = "T([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])"


@pytest.mark.parametrize(
    ("body", "inputs", "instead", "kind"),
    [
        ("x", X, "x.double()", "dtype"),
        ("x.bfloat16()", X, "x", "dtype"),
        ("x", X, "x[None]", "shape"),
        ("x, x", X, "x", "structure"),
        ("x", X, "x, x", "structure"),
        ("x + 1", X, "x * nan", "value"),
        ("x.clamp(0, 1)", "T([nan, 2.0])", "T([0.0, 1.0])", "nonfinite"),
        ("x.clamp(0, 1)", "T([nan, 2.0])", "T([0.0, 2.0])", "value"),
        ("x.sign()", "T([nan, 2.0])", "T([nan, 1.0])", "nonfinite"),
        ("x.relu() >= 0", "T([nan, 2.0])", "T([True, True])", "nonfinite"),
        ("x.addmm(y, y, beta=0)", "T([[nan]]), T([[2.0]])", "x * 0 + y @ y", "nonfinite"),
        ("x, x.shape", X, "x, T([2, 4])", "value"),
        ("x, x.shape", X, "x, T([2])", "structure"),
        ("x.numel()", X, "T(6.5)", "value"),
    ],
)
def test_the_kind_of_a_failure(judge, body, inputs, instead, kind):
    verdict = judge(body, inputs, instead)
    assert (verdict.kind, verdict.minor) == (kind, kind == "nonfinite")


@pytest.mark.parametrize(
    ("body", "instead"),
    [
        ("{'a': x, 'b': (x, None)}", "x.numpy(), x"),
        ("x.shape, x", "T([2, 3]), x"),
        ("x.shape, x", "T(2), T([3]).int(), x"),
        ("x.shape, x.dim(), x", "T([2, 3, 2]), x"),
        ("x.sum().size(), x.sum().size()", "torch.Size(), torch.Size()"),
        ("x.size(0), x.size(1) > 1, 0.1", "2, 1, T(0.1)"),
        ("x.sum().shape, x", "x"),
        ("x.sum().shape, x", "T([]).long(), x"),
        ("x.t()", "x.t().contiguous()"),
    ],
)
def test_a_flat_list_will_do_where_structure_is_not_owed(judge, body, instead):
    assert judge(body, X, instead).outcome == "pass"


@pytest.mark.parametrize(
    ("body", "instead", "kind"),
    [
        ("(x,)", "x", "structure"),
        ("{'a': x}", "{'b': x}", "structure"),
        ("x.dim()", "T(2)", "structure"),
        ("x, None", "x, 0", "structure"),
        ("x, 'yes'", "x, 'no'", "value"),
        ("x, x.shape, None, object()", "[x, x.shape, None, object()]", None),
    ],
)
def test_structure_where_it_is_owed(judge, body, instead, kind):
    assert judge(body, X, instead, keeps_structure=True).kind == kind


def test_writes_to_inputs_are_judged_only_where_owed(judge):
    case = "x.add_(1); x * 2", X, "(x + 1) * 2"
    assert judge(*case).outcome == "pass"
    verdict = judge(*case, writes_back=True)
    assert (verdict.kind, verdict.differences[0].place) == ("mutation", Place("input", 0))


def test_a_verdict_names_every_place_and_the_worst_element(judge):
    verdict = judge("x, x, x.long()", X, "x + (x > 4) * x, x, x.int()")
    values, dtype = verdict.differences
    assert [values.place.key, dtype.place.key] == [0, 2]
    assert values.summary == (
        "output 0: 2 of 6 elements differ; at [1, 2] expected 6.0, got 12.0 (allowed error 7e-05)"
    )
    assert [element.index for element in values.elements] == [(1, 2), (1, 1)]
    assert verdict.explanation == "output 2: expected int64[2, 3], got int32[2, 3]"


STATEFUL = """
import torch
EXTRA_SIZES = (0, 1, 4)
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(3)
    def forward(self, x):
        return self.norm(x)
def get_inputs(extra=0):
    return [torch.randn(4 + extra, 3, requires_grad=True)]
"""


def verdict_on(run_dynamic, quick=False):
    traits = Traits(writes_back=True, keeps_structure=True, trains=True, dynamic=True)

    def compile_model(model, examples):
        results = iter(run_dynamic(model, examples))
        return lambda inputs: next(results)

    backend = Backend(compile_model, traits=traits)
    return Reference(Subject(STATEFUL)).judge(
        observe(Subject(STATEFUL), backend), traits, quick=quick
    )


@pytest.mark.parametrize("quick", [False, True])
def test_a_bug_at_the_second_size_is_placed_in_that_run(quick):
    assert verdict_on(lambda model, sets: [model(*x) for x in sets], quick).outcome == "pass"
    verdict = verdict_on(lambda model, sets: [model(x) + (len(x) == 5) for [x] in sets], quick)
    assert [d.place for d in verdict.differences] == [Place("output", 0, run=1)]


def test_buffers_and_the_gradients_of_weights_are_judged():
    def run(model, sets):
        model.norm.momentum = 0.2
        model.norm.bias.register_hook(lambda gradient: gradient * 2)
        return [model(*inputs) for inputs in sets]

    keys = {difference.place.key for difference in verdict_on(run).differences}
    assert keys == {"norm.running_mean", "norm.running_var", "norm.bias"}


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("", "defines no `Model`"),
        ("class Model: pass", "defines no `get_inputs`"),
        ("def (", "does not load: SyntaxError"),
        ("import sys; sys.exit(3)", "does not load: SystemExit"),
        (STATEFUL.replace("[torch.randn", "None and [torch.randn"), "must return a list"),
        (STATEFUL.replace("1d(3)", "2d(3)"), "fails in eager: ValueError: expected 4D input"),
    ],
)
def test_a_subject_that_cannot_run_gets_one_line(source, complaint):
    with pytest.raises(EagerError, match=rf"\Anet\.py .*{complaint}.*\Z"):
        Reference(Subject(source, "net.py"))


def test_a_fault_in_a_replay_is_raised_and_not_taken_for_a_mask(judge, monkeypatch):
    monkeypatch.setattr(rounding, "precision", None)
    with pytest.raises(TypeError, match="not callable"):
        judge("x.exp()", X, "x")
