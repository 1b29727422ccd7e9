"""For each wider form of program, a planted bug is found, shrunk and reproduced."""

import pytest

from fuzzer import worker
from fuzzer.jobs import DEFAULT_MODES, Fuzz, Mode, Retest, ScriptStatus, Shrink, Target
from fuzzer.verdict import Outcome
from strategies.coverage import ANY
from strategies.features import parse_features
from tests.written import PLANTED, body

FORMS = PLANTED.with_name("planted_forms.py")
WRONG = Target(f"{FORMS}:run,writes_back=true")


def perform(job):
    result = worker.perform(job, lambda: False)
    assert not result.faults, result.faults[0]
    return result


def campaign(target, features, ops, cases, modes=(Mode.PLAIN,)):
    ops, features = ops and tuple(ops.split()), features and parse_features(features)
    return perform(Fuzz(target, 1, 600, cases, ops, modes=modes, features=features))


@pytest.fixture(scope="module", autouse=True)
def _closed():
    yield
    worker.close()


# The operators are limited only to keep the campaigns short.
ROWS = {
    "numbers": ("mul sin", "mul(other is a Python input): wrong values", "return torch.mul(x, n0)"),
    "sizes": (
        "add size number_mod",
        "`input.size(dim)` → `input % other`: wrong values",
        "t0 = x.size(0)",
        "return t0 % 1",
    ),
    "repeats": (
        "mul sin",
        "any write on a parameter or buffer with several calls: wrong values",
        'self.register_buffer("w0", torch.tensor([2.0]))',
        "self.w0.mul_(x)",
        "return self.w0",
    ),
    "data-dependent": (
        "masked_select nonzero abs",
        "masked_select: wrong values",
        "return torch.masked_select(x, y)",
    ),
    "control-flow": (
        "cond sin",
        "sin → cond: wrong values",
        "return a.clone()",
        "return torch.sin(a)",
        "return torch.cond(y, f1, g1, (x,))",
    ),
    "autograd": (
        "jvp vmap sin",
        "jvp: wrong values",
        "return a.clone()",
        "return torch.func.jvp(f0, (x,), (x.cos(),))[1]",
    ),
    "autocast": ("mm", "mm with autocast around the call: wrong dtype", "return torch.mm(x, y)"),
    "complex": ("conj fft mul", "conj: wrong values", "return torch.conj(x)"),
    "extra-ops": (
        "cholesky solve",
        "cholesky(upper=True): wrong values",
        "return torch.linalg.cholesky(x, upper=True)",
    ),
    "blocks": (
        "chunk neg cat mul add cos sin",
        "torch.neg → torch.cat: wrong values",
        "t0 = torch.neg(x)",
        "return torch.cat((t0,))",
    ),
}


def assert_found(result, title, *statements):
    wrong = [suspect for suspect in result.suspects if suspect.kind.is_wrong_result]
    finding = perform(Shrink(WRONG, max(wrong, key=lambda each: each.nodes), 600)).finding
    assert finding.title == title
    assert body(finding.source)[: len(statements)] == list(statements)
    assert finding.script_status is ScriptStatus.VERIFIED
    assert perform(Retest(WRONG, finding.case)).verdict.kind is finding.verdict.kind
    return finding


@pytest.mark.parametrize("feature", ROWS)
def test_a_bug_in_one_form_is_found_shrunk_and_reproduced(feature):
    ops, *expected = ROWS[feature]
    assert assert_found(campaign(WRONG, feature, ops, 30), *expected).short


def test_an_invalid_call_that_is_answered_is_found_shrunk_and_reproduced():
    title = "take with an index out of range: raises no error"
    result = campaign(WRONG, None, "take gather", 12, (Mode.INVALID,))
    assert {suspect.ops for suspect in result.suspects} == {("take",)}
    assert not any(result.coverage["take", ANY])  # Its valid calls are still untried.
    assert_found(result, title, "return torch.take(x, y)", "x = torch.tensor([1.0])")


def test_invalid_calls_are_drawn_only_on_request():
    assert campaign(WRONG, None, "take", 40, DEFAULT_MODES).suspects == []


def test_a_users_backend_gets_no_feature_until_it_opts_in():
    target = Target(f"{FORMS}:tensors_only")
    usual = perform(Fuzz(target, 1, 600, 80, dtypes=("float32",)))
    assert usual.suspects == []
    assert ("masked_select", ANY) not in usual.coverage
    assert campaign(target, "numbers", "add mul", 30).verdicts[Outcome.FAIL]
