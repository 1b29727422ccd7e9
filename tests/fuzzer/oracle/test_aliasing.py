import pytest

X = "torch.arange(6.0).view(2, 3)"


@pytest.mark.parametrize(
    ("body", "instead", "complaint"),
    [
        ("x.clone()", "x", "output 0: shares memory with input 0, unlike in eager"),
        ("x[0]", "x[0].clone()", "output 0: does not share memory with input 0, as it does"),
        ("x.add_(1)", "x.add_(1).clone()", "does not share memory with input 0"),
        ("x + 1, x + 1", "t = x + 1; t, t", "output 1: shares memory with output 0"),
        ("t = x + 1; t, t.mT", "t = x + 1; t, t.mT.clone()", "does not share memory with output 0"),
    ],
)
def test_documented_sharing_is_demanded_of_a_backend_that_keeps_it(judge, body, instead, complaint):
    verdict = judge(body, X, instead, keeps_aliasing=True)
    assert verdict.kind == "alias"
    assert complaint in verdict.explanation
    assert judge(body, X, instead).outcome == "pass"


@pytest.mark.parametrize(
    ("body", "instead"),
    [
        ("x.reshape(6)", "x.reshape(6).clone()"),
        ("F.dropout(x, training=False)", "x.clone()"),
        ("t = (x + 1).t(); t, t.contiguous()", "t = (x + 1).t().contiguous(); t, t"),
        ("x[0] + 1, x[1] + 1", "t = x + 1; t[0], t[1]"),
        ("x[:0]", "x[:0].clone()"),
    ],
)
def test_sharing_that_is_optional_or_cannot_show_is_not(judge, body, instead):
    assert judge(body, X, instead, keeps_aliasing=True).outcome == "pass"
