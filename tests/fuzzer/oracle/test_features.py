"""What the wider forms of program ask of the oracle."""

import pytest

from fuzzer.verdict import Outcome

# Each is a model, its inputs, another right answer, and a wrong one.
CASES = {
    "a conjugate that a kernel reads lazily": (
        "x.conj() @ x.mT",
        "T([[0.1 + 0.7j, 0.3j]])",
        "(x.conj() * x).sum(1, True) * (1 + 1e-6)",
        "x @ x.mT",
    ),
    "a zero tangent, which has no memory": (
        "torch.func.jvp(lambda a: a.add(y, alpha=-1.5), (x,), (x,))[1]",
        "T([0.3]), T([0.7])",
        "x + 0",
        "x * 2",
    ),
    "a singular matrix": (
        "x.slogdet()[1], x",
        "T([[0.1, 0.3], [0.3, 0.9]])",
        "T(-inf), x",
        "T(-inf), -x",
    ),
    "a number that is read from a rounded result": (
        "t = x.sin(); t <= t.item(), x",
        "T(0.3)",
        "T(False), x",
        "T(False), -x",
    ),
    "a remainder of a rounded result, which divides evenly only as it is rounded": (
        "x.exp().fmod_(2), x",
        "T([7.3]).bfloat16()",
        "x.float().exp().fmod(2).bfloat16(), x",
        "x.exp().fmod(2), -x",
    ),
    "a kink inside a transform": (
        "torch.func.grad(lambda a: a.relu().sum())(x)",
        "T([0.0, 1.0])",
        "T([1.0, 1.0])",
        "T([0.0, 0.0])",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_right_answer_passes_and_a_wrong_one_does_not(judge, name):
    body, inputs, right, wrong = CASES[name]
    assert judge(body, inputs, right).outcome is Outcome.PASS
    assert judge(body, inputs, wrong).outcome is Outcome.FAIL


def test_a_regular_matrix_has_one_determinant(judge):
    assert judge("x.slogdet()[1]", "T([[2.0, 0.3], [0.3, 3]])", "T(-inf)").outcome is Outcome.FAIL
