"""Each case is a model, its inputs, and what a backend computes instead."""

import pytest

HALVES = "T([0.3, 1.1]).half(), T([1024.0, 512.0]).half()"

HONEST = {
    "cancelling sum": ("x.sum()", "T([1e8, 1.0, -1e8, 1.0] * 5)", "x.double().sum().float()"),
    "cancelling mean beside a variance": (
        "torch.var_mean(x)[1], torch.std_mean(x)[1]",
        "T([0.0, 2.0, -1e10, 1e10])",
        "T(0.0), T(0.0)",
    ),
    "overflowing product that is scaled by zero": (
        "torch.addmv(x, y, y[0], alpha=0)",
        "T([1.0]), T([[1e30, 2.0]])",
        "x + 0 * (y @ y[0])",
    ),
    "terms at the limit of float64": (
        "x.sum()",
        "T([1.7e308, -1.7e308, 3.0], dtype=torch.float64)",
        "x[0] + (x[1] + x[2])",
    ),
    "long sum, term by term": (
        "x.sum()",
        "torch.full((100_000,), 0.1)",
        "torch.as_tensor(x.numpy().cumsum()[-1])",
    ),
    "reordered product": (
        "x @ y",
        "torch.randn(40, 900) * 50, torch.randn(900, 40)",
        "x.flip(1) @ y.flip(0)",
    ),
    "wider intermediate": ("(x + y) - y", HALVES, "x"),
    "elided cast": ("x.half().float()", "torch.randn(50)", "x"),
    "wider constant": ("torch.full((2,), 0.1).half().float() + x", "T(0.0)", "T([0.1, 0.1])"),
    "wider threshold": ("x > 0.1", "T([0.1, 0.0])", "x.double() > 0.1"),
    "overflowing intermediate": ("x * x / x", "T([300.0, 2.0]).half()", "x"),
    "overflowing norm": (
        "F.batch_norm(x, None, None, training=True)",
        "T([[-3e38], [-3e38], [1.0]])",
        "(x - x.sum() / 3) / (x - x.sum() / 3).square().mean().sqrt()",
    ),
    "attention that stays in half precision": (
        "F.scaled_dot_product_attention(x, y, T([[-3.0], [3.0]]).bfloat16())",
        "T([[2.0, -3.0]]).bfloat16(), T([[1.7, -1.8], [2.0, -1.5]]).bfloat16()",
        "(x @ y.T * 0.5**0.5).softmax(1) @ T([[-3.0], [3.0]]).bfloat16()",
    ),
    "underflowing intermediate": ("x * x / x", "T([1e-4, 2.0]).half()", "x"),
    "floor at an edge": ("x.log().exp().floor()", "torch.arange(1.0, 5000)", "x"),
    "cast at an edge": (
        "(x / 10 * 10).long().sum()",
        "torch.arange(999.0)",
        "(x - 1e-4).long().sum()",
    ),
    "equal by luck": ("x.log().exp() == x", "torch.arange(1.0, 500)", "x == x"),
    "unequal to a mask": ("x.log().exp() != y", "T([1.0]), T([True])", "x == y"),
    "zero by luck": ("(x.log().exp() - x).bool()", "torch.arange(1.0, 500)", "x != x"),
    "fraction of a wider intermediate": (
        "(x * x).frac(), (x * x) % 2",
        "T([17.5]).bfloat16()",
        "T([0.25]).bfloat16(), T([0.25]).bfloat16()",
    ),
    "quotient at an edge": ("x // 0.1", "T([1.0, 0.35])", "(x / 0.1).floor()"),
    "more accurate than eager": (
        "F.layer_norm(x, (4,))",
        "T([1000.1, 1000.2, 1000.4, 1000.3])",
        "F.layer_norm(x.double(), (4,)).float()",
    ),
    "tangent beside a pole": ("(x * 1.1).tan()", "T([1e7])", "T([3000.0])"),
    "flushed denormal": ("x * 1e30", "T([1e-40, 1e-30])", "T([0.0, 1.0])"),
    "flushed constant": ("x == -1e-38", "T([0.0, 1.0])", "x == 0"),
    "remainder at an edge": ("x.fmod(0.1)", "T([1])", "T([0.0])"),
    "mean whose sum overflows": ("x.mean()", "T([3e38, 3e38, 0.0])", "x.sum() * 3e38"),
    "ends of a window": ("torch.hann_window(2, False)", "T(0.0)", "T([0.0, 3e-8])"),
    "sign of zero": ("1 / (x * 0)", "T([-1.0, 1.0])", "T([inf, inf])"),
}

LESS_ACCURATE = {
    "overflowing squares": ("x.std()", "T([3e30, 1.0])", "(x - x.mean()).square().sum().sqrt()"),
    "what follows such a remainder": ("x % y % 3", "T([1.0]), T([-0.01])", "x * 0"),
    "remainder by its formula": ("x % y", "T([3e9, 1e30]), T([7.7, 1e-30])", "x - x // y * y"),
    "remainder of the largest float": ("x % 2.79", "T([-3.4028235e38])", "x * -2"),
    "mirrored function": ("F.softplus(x)", "T([-75.4, -100.1])", "(x + 1e-5) + F.softplus(-x)"),
    "approximated tail": ("x.sigmoid()", "T([-20.0, -19.0])", "x * 0"),
    "approximated gate": ("F.glu(x)", "T([100.0, -18.0])", "T([0.0])"),
    "rewritten function": ("x.expm1()", "T([1e-9, 1e-6])", "x.exp() - 1"),
}

WRONG = {
    "an argument that PyTorch loses under any mode": (
        "F.l1_loss(x, y, weight=z)",
        "T([4.0, 1.0]), T([1.0, 2.0]), T([1.0, 3.0])",
        "F.l1_loss(x, y)",
    ),
    "a thousandth": ("x.exp()", "torch.randn(3)", "x.exp() * 1.001"),
    "a thousandth, deep down": (
        "F.layer_norm((x @ y).relu() @ y, (64,))",
        "torch.randn(8, 64), torch.randn(64, 64)",
        "F.layer_norm((x @ y).relu() @ y, (64,)) * 1.001",
    ),
    "one element in a million": (
        "x + 1",
        "torch.rand(1000, 1000)",
        "t = x + 1; t[617, 3] *= 1.0001; t",
    ),
    "an undeclared view that overlaps itself": (
        "torch.ops.aten._unsafe_view(x.expand(2, 3), (2, 3))",
        "T([1.0])",
        "x.expand(2, 3) + 1",
    ),
    "remainder far from an edge": ("x.fmod(0.3)", "T([1])", "T([0.0])"),
    "remainder of a short quotient": ("x % y", "T([1.0, 9.0]), T([1e9, 7.0])", "x % y + 1e-3"),
    "tangent far from a pole": ("(x * 1.1).tan()", "T([1e3])", "T([3000.0])"),
    "tiny constant dropped": ("(x + 1e-9) * 1e9", "T([0.0, 1e-9])", "x * 1e9"),
    "tiny result": ("x + 1e-9", "T([0.0, 1e-9])", "x"),
    "exact input to round": ("x.round()", "T([0.5, 1.5])", "(x + 0.5).floor()"),
    "exact arithmetic into round": ("(x * 0.5).round()", "T([1.0, 3.0])", "T([1.0, 2.0])"),
    "exact input to a comparison": ("x > 0.5", "T([0.5, 1.0])", "x >= 0.5"),
    "exact input to an equality": ("x == 1", "T([1.0000001])", "T([True])"),
    "exact quotient": ("x % 2", "T([-6.0, 3.0])", "T([2.0, 1.0])"),
    "step away from its edge": ("x.exp().floor()", "T([0.0, 1.0])", "T([1.0, 3.0])"),
    "overflow within an operator": ("x.logaddexp(x)", "T([100.0])", "(2 * x.exp()).log()"),
    "float64 in float32": ("x.sin()", "torch.rand(9).double()", "x.float().sin().double()"),
    "float16": ("x * y", HALVES, "x * y * 1.02"),
    "large integer": ("x + 1", "T([2**60])", "x"),
    "complex": ("torch.fft.fft(x)", "torch.randn(8)", "torch.fft.fft(x).conj()"),
}


@pytest.mark.parametrize("case", HONEST)
def test_another_rounding_is_no_bug(judge, case):
    assert judge(*HONEST[case]).outcome != "fail"


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_value_is_caught(judge, case):
    verdict = judge(*WRONG[case])
    assert (verdict.kind, verdict.minor) == ("value", False)


@pytest.mark.parametrize("case", LESS_ACCURATE)
def test_a_less_accurate_formula_is_a_minor_failure(judge, case):
    assert judge(*LESS_ACCURATE[case]).minor


def test_rounding_in_one_output_does_not_loosen_another(judge):
    body, inputs = "y.exp(), x % 7", "T([3e9]), T([1.0])"
    assert judge(body, inputs, "y.exp(), x % 7 + 1").outcome == "fail"


def test_the_base_can_be_loosened_for_a_less_exact_device(judge):
    case = "(x * 1.1).exp() - 1", "torch.randn(99)", "(x * 1.1005).exp() - 1"
    assert judge(*case).outcome == "fail"
    assert judge(*case, rtol=1e-3).outcome == "pass"
    assert judge(*case, atol=0.1).outcome == "pass"


def test_the_base_can_be_tightened(judge):
    case = "x.clone()", "T([1.0])", "x + 5e-6"
    assert judge(*case).outcome == "pass"
    assert judge(*case, rtol=1e-6).outcome == "fail"


def test_a_verdict_is_the_same_each_time(judge):
    case = "(x @ x).softmax(1)", "torch.randn(9, 9)", "(x @ x).softmax(0)"
    assert judge(*case) == judge(*case)


def test_a_norm_without_variance_may_keep_what_its_scale_makes_of_rounding(judge):
    body, inputs = "F.group_norm(x, 1)", "T([[10.0], [4.6]])"
    assert judge(body, inputs, "x * 1e-5").outcome == "pass"
    assert judge(body, inputs, "x * 1e-2").outcome == "fail"


def test_an_infinite_weight_does_not_tighten_the_other_channels(judge):
    body, inputs = "F.group_norm(x, 2, y)[:, 0]", "T([[10.0, 4.6]] * 2), T([1.0, inf])"
    assert judge(body, inputs, "x[:, 0] * 1e-5").outcome == "pass"


def test_a_convolution_may_round_as_winograd_does(judge):
    body, inputs = "F.conv2d(x, y, padding=1)", "torch.randn(1, 1, 4, 2), torch.randn(1, 1, 3, 3)"
    assert judge(body, inputs, f"{body} + 1e-5").outcome == "pass"
    assert judge(body, inputs, f"{body} + 1e-3").outcome == "fail"


def test_one_flat_group_does_not_loosen_the_others(judge):
    body, inputs = "F.group_norm(x, 2)", "T([[1.0, 1.0, 1000.0, 2000.0]])"
    assert judge(body, inputs, f"{body} + T([0, 0, 0, 1e-2])").outcome == "fail"


def test_a_running_mean_has_the_error_of_its_terms(judge):
    body = "F.batch_norm(x, y, y + 1, training=True); y"
    for size, outcome in ((1e10, "pass"), (10, "fail")):
        inputs = f"T([[0.0], [2.0], [-{size}], [{size}]]), T([0.0])"
        assert judge(body, inputs, "y", writes_back=True).outcome == outcome
