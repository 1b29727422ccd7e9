"""For each wider form of program, a planted bug is found, shrunk and reproduced."""

from dataclasses import replace

import pytest

from fuzzer.backends import user
from fuzzer.backends.base import Traits, UnavailableError
from fuzzer.case import read_case
from fuzzer.filing.job import file_suspect
from fuzzer.findings import ScriptStatus
from fuzzer.jobs import DEFAULT_MODES, File, Fuzz, Mode, Scope, Target
from fuzzer.run.packing import subject_of
from fuzzer.run.runner import Runner
from fuzzer.search.features import offered_features
from fuzzer.search.job import Pace, search
from strategies.coverage import ANY
from strategies.features import ALL_FEATURES, NO_FEATURES, parse_features
from tests.written import PLANTED, body

pytestmark = pytest.mark.slow

FORMS = PLANTED.with_name("planted_forms.py")


@pytest.fixture(scope="module")
def wrong():
    with Runner(Target(f"{FORMS}:run,writes_back=true")) as runner:
        yield runner


def campaign(runner, features, ops, cases, modes=(Mode.PLAIN,)):
    ops, features = ops and tuple(ops.split()), features and parse_features(features)
    job = Fuzz(runner.target, 1, 600, cases, Scope(ops, None, modes, features))
    *_, searched = search(job, runner, Pace())
    return searched


# The operators are limited only to keep the campaigns short.
ROWS = {
    "numbers": ("mul sin", "mul(other is a Python input): wrong values", "return torch.mul(x, n0)"),
    "sizes": (
        "size number_mod",
        "`input.size(dim)` → `input % other`: wrong values",
        "t0 = x.size(0)",
        "return t0 % 1",
    ),
    "repeats": (
        "mul sin",
        "any write on a parameter or buffer with several calls: wrong values",
        'self.register_buffer("w0", torch.tensor([1.0]))',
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
        "return torch.sin(a)",
        "return a.clone()",
        "return torch.cond(False, f1, g1, (x,))",
    ),
    "autograd": (
        "jvp vmap sin",
        "torch.func.jvp: wrong values",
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


def assert_found(runner, found, title, *statements):
    suspects = [each for each in found.suspects if each.kind.is_wrong_result]
    # A write through `out=` is filed as such, and would have another title.
    longest = max(suspects, key=lambda suspect: ('"out"' not in suspect.case, suspect.nodes))
    finding = file_suspect(File(runner.target, longest, 600), runner).ending.finding
    assert finding.title == title
    assert body(finding.source)[: len(statements)] == list(statements)
    assert finding.script_status is ScriptStatus.VERIFIED
    assert runner.judge(subject_of(read_case(finding.case).program)).kind is finding.verdict.kind
    return finding


@pytest.mark.parametrize("feature", ROWS)
def test_a_bug_in_one_form_is_found_shrunk_and_reproduced(wrong, feature):
    ops, *expected = ROWS[feature]
    assert assert_found(wrong, campaign(wrong, feature, ops, 30), *expected).short


def test_an_invalid_call_that_is_answered_is_found_shrunk_and_reproduced(wrong):
    title = "take with an index out of range: raises no error"
    found = campaign(wrong, None, "take gather", 12, (Mode.INVALID,))
    assert {suspect.ops for suspect in found.suspects} == {("take",)}
    assert not any(found.coverage["take", ANY])  # Its valid calls are still untried.
    assert_found(wrong, found, title, "return torch.take(x, y)", "x = torch.tensor([1.0])")


def test_invalid_calls_are_drawn_only_on_request(wrong):
    assert campaign(wrong, None, "take", 40, DEFAULT_MODES).suspects == []


def test_a_users_backend_gets_features_only_once_it_opts_in():
    job = Fuzz(Target(f"{FORMS}:run"), 1, 600, 1)
    assert offered_features(job, user.configure(f"{FORMS}:undeclared").traits) == NO_FEATURES
    assert offered_features(job, user.configure(f"{FORMS}:run").traits) == ALL_FEATURES
    named = replace(job, scope=Scope(features=parse_features("numbers")))
    assert offered_features(named, Traits()) == named.scope.features


def test_a_feature_that_a_backend_lacks_is_reported():
    job = Fuzz(Target("tvm-fx"), 1, 600, 1, scope=Scope(features=parse_features("autograd")))
    with pytest.raises(UnavailableError, match="does not support autograd"):
        offered_features(job, Traits())
