"""Where several answers are allowed, exactly those are accepted."""

import pytest

WRITES = "torch.zeros(3), T([0, 0, 2, 2]), T([1.0, 3.0, 5.0, 5.0])"
CONTESTED = ["T([1.0, 0.0, 5.0])", "T([3.0, 0.0, 5.0])"], ["T([2.0, 0.0, 5.0])", "T([1.0, 0, 10])"]

# A model, its inputs, the right answers and the wrong ones.
CASES = {
    "argmax": ("x.argmax()", "T([3, 1, 3, 0])", ["T(0)"], ["T(1)", "T(999)", "T(-2)"]),
    "argmax beside NaN": ("x.argmax(1)", "T([[nan, 1], [1, 2]])", ["T([0, 1])"], ["T([0, 0])"]),
    "tied NaNs": ("x.sort()[1]", "T([[nan, nan], [1, 2]])", ["T([[1, 0], [0, 1]])"], []),
    "unsorted topk with NaN": (
        "x.topk(2, sorted=False)[1]",
        "T([1.0, nan, 2.0])",
        ["T([1, 2])", "T([2, 1])"],
        [],
    ),
    "near tie": ("x.sigmoid().argmax()", "T([15.0, 1.0, 20.0])", ["T(0)", "T(2)"], ["T(1)"]),
    "sort": (
        "x.sort()[1]",
        "T([2.0, 2.0, 2.0, 1.0])",
        ["T([3, 2, 0, 1])"],
        ["T([0, 1, 2, 3])", "T([3, 0, 0, 1])"],
    ),
    "topk": ("x.topk(2)[1]", "T([9, 3, 0, 3])", ["T([0, 1])", "T([0, 3])"], ["T([0, 2])"]),
    "a long tie": (
        "x.topk(1)[1]",
        "(torch.arange(100) != 50).float()",
        ["T([49])", "T([51])"],
        ["T([50])"],
    ),
    "unsorted topk": (
        "x.topk(2, sorted=False)[0]",
        "T([1, 4, 2])",
        ["T([2, 4])", "T([4, 2])"],
        ["T([4, 3])", "T([4, 4])"],
    ),
    "mode": ("x.mode()[0]", "T([1, 1, 2, 3, 3])", ["T(1)", "T(3)"], ["T(2)"]),
    "max pool": (
        "F.max_pool1d(x, 2, return_indices=True)[1]",
        "T([[2.0, 2.0, 0.0, 2.0]])",
        ["T([[1, 3]])"],
        ["T([[0, 2]])", "T([[3, 3]])"],
    ),
    "indices that are moved and cast": (
        "torch.cat([x.topk(1)[1], y]).flip(0).int()",
        "T([3, 0, 3]), T([7])",
        ["T([7, 0]).int()", "T([7, 2]).int()"],
        ["T([7, 1]).int()"],
    ),
    "index_put": ("x[y] = z; x", WRITES, *CONTESTED),
    "scatter": ("x.scatter(0, y, z)", WRITES, *CONTESTED),
    "index_copy": ("x.index_copy(0, y, z)", WRITES, *CONTESTED),
}


@pytest.mark.parametrize("case", CASES)
def test_only_the_allowed_answers_pass(judge, case):
    body, inputs, right, wrong = CASES[case]
    for answer in right:
        assert judge(body, inputs, answer).outcome == "pass", answer
    for answer in wrong:
        verdict = judge(body, inputs, answer)
        assert (verdict.outcome, verdict.minor) == ("fail", False), answer


@pytest.mark.parametrize(
    ("body", "instead"),
    [("x.argmax()", "T(2)"), ("x.min(0)[1]", "T(3)"), ("y[x.argmax()]", "y[2]")],
)
def test_a_tie_that_does_not_go_to_the_documented_first_is_minor(judge, body, instead):
    assert judge(body, "T([3, 0, 3, 0]), T([10.0, 0.0, 20.0])", instead).minor


@pytest.mark.parametrize(
    ("body", "instead"),
    [
        ("x.argmax()", "T(0)"),
        ("x.argmin()", "T(2)"),
        ("x.sort()[1]", "T([1, 2, 0])"),
        ("x.topk(1)[1]", "T([0])"),
        ("x.median(0)[1]", "T(0)"),
        ("x.nanmedian(0)[1]", "T(1)"),
        ("x.cummin(0)[1]", "T([0, 0, 2])"),
        ("F.max_pool1d(x[None], 3, return_indices=True)[1]", "T([[0]])"),
    ],
)
def test_another_rank_for_nan_is_a_minor_failure(judge, body, instead):
    assert judge(body, "T([3.0, nan, 1.0])", instead).minor


def test_a_window_that_lies_wholly_in_the_padding_may_have_any_index(judge):
    body = "F.max_pool1d(x[None], 2, 2, padding=1, dilation=2, return_indices=True)[1]"
    assert judge(body, "T([1.0])", "T([[-1]])").outcome == "pass"
    body = "F.max_pool2d(x.view(1, 4, 1), 2, None, 1, 3, True, return_indices=True)[1]"
    assert judge(body, "T([1.0, 2.0, 3.0, 4.0])", "T([[[-2], [0]]])").outcome == "pass"
