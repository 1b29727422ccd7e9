"""Each case is a model, its inputs, another right answer, and a wrong one beside the mask."""

import pytest

INT8 = ".to(torch.int8)"

CASES = {
    "cast": (f"x{INT8}", "T([300.0, nan, 1.5])", f"T([127, 5, 1]){INT8}", f"T([44, 0, 2]){INT8}"),
    "the angle of a negative zero": ("x.angle()", "T([-0.0, -1.0])", "T([0.0, torch.pi])", "x * 0"),
    "a tiny value beside the edge of a bin": (
        "x.histc(2, -2, 2)",
        "T([-1e-30, 1.0])",
        "T([1.0, 1.0])",
        "T([2.0, 0.0])",
    ),
    "what follows a cast": (
        "(x.int() > 7) + y",
        "T([nan, 9.0]), T([1.0, 2.0])",
        "T([2.0, 3.0])",
        "T([1.0, 2.0])",
    ),
    "offsets that go back": (
        "F.embedding_bag(T([0]), x, y, mode='sum'), x",
        "T([[2.0]]), T([0, 1, 0])",
        "T([[2.0], [9.0], [9.0]]), x",
        "T([[2.0], [0.0], [2.0]]), -x",
    ),
    "NaN beside a sample": (
        "F.interpolate(x, size=3, mode='linear', align_corners=True), x",
        "T([[[1.0, nan]]])",
        "T([[[1.0, nan, nan]]]), x",
        "T([[[nan, nan, nan]]]), -x",
    ),
    "NaN in a product that is scaled by zero": (
        "torch.addmm(x, y, y, alpha=0), x",
        "T([[1.0]]), T([[nan]])",
        "y, x",
        "x, -x",
    ),
    "a batch of targets for one sample": (
        "F.nll_loss(x, y), x",
        "T([1.0, 2.0]), T([0])",
        "T(7.0), x",
        "T(-1.0), -x",
    ),
    "a last offset short of the end": (
        "F.embedding_bag(T([0, 1]), x, y, mode='sum', include_last_offset=True), x",
        "T([[2.0], [3.0]]), T([0, 1])",
        "T([[9.0]]), x",
        "T([[2.0]]), -x",
    ),
    "floor of an underflow": (
        "x // 2e7",
        "T([-1.2e-38, -1.0])",
        "T([-0.0, -1.0])",
        "T([-1.0, -0.0])",
    ),
    "remainder of an underflow": ("x % -1e30", "T([1e-30, 1.0])", "T([1e-30, -1e30])", "x"),
    "integers between fractional ends": (
        "torch.linspace(1, 2.5, 4, dtype=torch.int64), x",
        "T([1.0])",
        "T([1, 1, 2, 2]), x",
        "T([1, 1, 1, 2]), -x",
    ),
    "unsorted edges": ("torch.bucketize(x, x), x", "T([3, 1, 2])", "x * 0, x", "x, -x"),
    "running mean of Inf": (
        "torch.var_mean(x, 1)[1]",
        "T([[inf, 1.0], [1.0, 3.0]])",
        "T([inf, 2.0])",
        "T([inf, 3.0])",
    ),
    "a softmax beside Inf": (
        "x.softmax(1)",
        "T([[inf, 1.0], [nan, 1.0]])",
        "T([[nan, 0.0], [nan, nan]])",
        "T([[nan, nan], [nan, 0.0]])",
    ),
    "Inf outside a domain": (
        "x // 2, x.log()",
        "T([-inf])",
        "T([-inf]), T([nan])",
        "T([nan]), T([-inf])",
    ),
    "lerp from Inf": (
        "x.lerp(y, 3)",
        "T([inf, 1.0]), T([2.0, 2.0])",
        "T([nan, 4.0])",
        "T([-inf, nan])",
    ),
    "a margin of NaN": (
        "F.multi_margin_loss(x, T([1])), x",
        "T([nan, 2.0])",
        "T(nan), x",
        "T(0.0), -x",
    ),
    "squares among the denormals": (
        "x.std(1)",
        "T([[4.3e-21, 8.8e-21], [1e-10, 3e-10]])",
        "T([3.1821e-21, 1.4142136e-10])",
        "T([3.1819804e-21, 0.0])",
    ),
    "Inf times a hole in a dilated kernel": (
        "F.conv_transpose1d(x, y, dilation=2)",
        "T([[inf]]), T([[[2.0, 3.0]]])",
        "T([[inf, nan, inf]])",
        "T([[2.0, 0.0, inf]])",
    ),
    "product of extremes": (
        "x.prod(1)",
        "T([[1e30, 1e-30, 1e30, 1e-30], [1, 2, 3, 4]])",
        "T([inf, 24])",
        "T([1.0, 10])",
    ),
    "cast before a sum": (
        "x.sum(dtype=torch.uint8), x",
        "T([-9.0])",
        "T(0).byte(), x",
        "T(0).byte(), -x",
    ),
    "one sample of a convolution": (
        "F.conv1d(x, y, padding=1)",
        "T([[[nan, 1.0]], [[1.0, 2.0]]]), T([[[1.0, 1.0]]])",
        "T([[[nan, nan, 1.0]], [[1.0, 3.0, 2.0]]])",
        "T([[[nan, nan, 1.0]], [[1.0, 4.0, 2.0]]])",
    ),
    "a uint8 resize": (
        "F.interpolate(x, size=(1, 3), mode='bilinear')",
        "T([[[[10, 101]]]]).byte()",
        "T([[[[10, 55, 101]]]]).byte()",
        "T([[[[10, 70, 101]]]]).byte()",
    ),
    "a cast that is documented to come before a sum": (
        "x.sum(dtype=torch.bfloat16)",
        "T([1001.0, -1000.0])",
        "x.bfloat16().sum()",
        "T(64.0).bfloat16()",
    ),
    "signed overflow": ("x + x", f"T([100, 1]){INT8}", f"T([127, 2]){INT8}", f"T([-56, 3]){INT8}"),
    "shift": ("x << y", "T([1, 1]), T([70, 2])", "T([64, 4])", "T([0, 2])"),
    "overlapping write": (
        "x[:, 1:] = x[:, :-1]; x",
        "T([[1, 2, 3], [4, 5, 6]])",
        "T([[1, 1, 2], [4, 4, 5]])",
        "T([[0, 1, 1], [4, 4, 4]])",
    ),
    "dropout": ("F.dropout(x, 0.01), x * 2", "torch.ones(99)", "x * 0, x * 2", "x, x * 3"),
    "uninitialised": ("t = torch.empty(2); t[0] = x; t", "T(1.0)", "T([1.0, 7])", "T([2.0, 7])"),
    "random index": ("x[torch.randperm(3)], x + 1", "T([1, 2, 3])", "x, x + 1", "x, x"),
    "random count": (
        "x.repeat_interleave(torch.randint(1, 9, (2,))), x + 1",
        "T([1, 2])",
        "x, x + 1",
        "x, x",
    ),
    "shape after a step": (
        "x[x.log().exp() >= x], x + 1",
        "torch.arange(1.0, 30)",
        "x[:3], x + 1",
        "x, x",
    ),
}

DEFINED = {
    "unsigned wrap-around": ("x - 2", "T([1]).byte()", "T([0]).byte()"),
    "the sign of an exact zero": ("x.signbit()", "T([-0.0])", "T([False])"),
    "the sign of a negated zero": ("(-x).signbit()", "T([0.0])", "T([False])"),
    "the sign of an absolute zero": ("(x * 0).abs().signbit()", "T([-1.0])", "T([True])"),
    "a copied sign of zero": ("y.copysign(x)", "T([-0.0]), T([2.0])", "y"),
    "the start of a range": (
        "torch.linspace(-1, 0.25, 1, dtype=torch.int16)",
        "",
        "T([0]).short()",
    ),
    "stable sort": ("x.sort(stable=True)[1]", "T([2, 2])", "T([1, 0])"),
    "tied values": ("x.topk(2)[0]", "T([3.0, 3.0, 1.0])", "T([3.0, 1.0])"),
    "shift through a copy": ("x[1:] = x[:-1].clone(); x", "T([1, 2, 3])", "T([1, 1, 1])"),
    "circular padding": (
        "F.pad(x, (2, 2), 'circular')",
        "torch.randn(1, 2, 3)",
        "F.pad(x, (2, 2))",
    ),
    "inactive dropout": ("F.dropout(x, training=False)", "T([1.0])", "x * 2"),
    "attention": ("F.scaled_dot_product_attention(x, x, x)", "torch.randn(1, 1, 3, 4)", "x"),
    "integers divided by zero": ("x / y", "T([1]), T([0])", "T([0.0])"),
}


@pytest.mark.parametrize("case", CASES)
def test_only_what_is_undefined_is_masked(judge, case):
    body, inputs, right, wrong = CASES[case]
    assert judge(body, inputs, right).outcome != "fail"
    assert judge(body, inputs, wrong).outcome == "fail"


@pytest.mark.parametrize("case", DEFINED)
def test_a_look_alike_is_still_judged(judge, case):
    assert judge(*DEFINED[case]).outcome == "fail"


def test_nothing_left_to_judge_is_undefined(judge):
    assert judge("torch.rand_like(x) + 1", "T([1.0, 2.0])", "x").outcome == "undefined"


def test_the_dtype_of_an_undefined_result_is_still_judged(judge):
    assert judge("torch.rand_like(x)", "T([1.0])", "x.double()").kind == "dtype"


def test_a_write_through_an_aliased_input_is_owed_only_with_writes(judge):
    case = "x.add_(1); y * 2", "(t := torch.ones(3), t[1:])", "t = y * 2; x.add_(1); t"
    assert judge(*case).outcome == "undefined"
    assert judge(*case, writes_back=True).kind == "value"


def test_running_statistics_are_demanded_only_with_writes(judge):
    body = "F.batch_norm(x, y, z, training=True); y"
    case = body, "T([[1.0], [2.0]]), T([2.0]), T([3.0])", "y"
    assert "running statistics" in judge(*case).explanation
    assert judge(*case).outcome == "undefined"
    assert judge(*case, writes_back=True).outcome == "fail"


@pytest.mark.parametrize(
    ("body", "inputs", "excuse"),
    [
        ("y[x.long().clamp(min=0)]", "T([nan]), T([1.0])", "index is given"),
        ("y // (x / 3 * 3).long()", "T([1.0]), T([5])", "floor_divide is given"),
        ("x % y", "T([-128]).char(), T([-1]).char()", "least integer"),
        ("torch.randint(9, (1,)).div_(-1, rounding_mode='trunc')", "", "least integer"),
        (
            "F.scaled_dot_product_attention(x, x, y)",
            "torch.ones(1, 1, 1, 1), torch.ones(1, 1, 2, 1)",
            "differ in number",
        ),
        ("x.expand(3).fill_(1)", "T([0.0])", "overlaps"),
    ],
)
def test_an_error_is_excused_where_it_follows_from_the_undefined(reference, body, inputs, excuse):
    assert excuse in reference(body, inputs).excuses()


@pytest.mark.parametrize("body", ["x / (x - x)", "F.dropout(x.float())", "(x / 0).int()", "x[x]"])
def test_other_errors_are_not(reference, body):
    assert reference(body, "T([0, 1])").excuses() is None


GRADIENTS = {
    "relu at zero": ("x.relu()", "T([0.0, 1.0])", "x.clamp(min=0)", "x.relu() * 2 - x.detach()"),
    "tied maxima": (
        "x.amax(1)",
        "T([[2.0, 2.0], [0.0, 1.0]])",
        "x.max(1).values",
        "x.amax(1).detach() + x.sum(1) - x.sum(1).detach()",
    ),
    "infinite slope": (
        "x.sqrt()",
        "T([0.0, 4.0])",
        "x.where(x > 0, 0).sqrt()",
        "x.sqrt().detach()",
    ),
    "norm of zero": (
        "x.norm(dim=1)",
        "T([[0.0, 0.0], [3.0, 4.0]])",
        "x.square().sum(1).sqrt()",
        "x.norm(dim=1).detach()",
    ),
    "softmax": (
        "x.softmax(0)",
        "T([0.5, 1.0])",
        "x.exp() / x.exp().sum()",
        "x.softmax(0).detach() + 0 * x",
    ),
}


@pytest.mark.parametrize("case", GRADIENTS)
def test_gradients_are_judged_where_there_is_a_derivative(judge, case):
    body, values, right, wrong = GRADIENTS[case]
    inputs = f"{values}.requires_grad_()"
    assert judge(body, inputs, right, trains=True).outcome == "pass"
    [difference] = judge(body, inputs, wrong, trains=True).differences
    assert difference.summary.startswith("gradient of input 0")
    assert judge(body, inputs, wrong).outcome == "pass"


@pytest.mark.parametrize(
    ("body", "inputs", "instead"),
    [
        (
            "F.scaled_dot_product_attention(x, y, y)",
            "T([[[[-inf, 1.0]]]]), T([[[[1.0, 2.0]]]])",
            "torch.full_like(x, 7.0)",
        ),
        ("F.scaled_dot_product_attention(x, y, y)", "T([[-inf]]), T([[1.0]])", "x * nan"),
        ("x.add_(1e9)", "T([-inf]).half()", "(x.float() + 1e9).half()"),
        (
            "x[::2, None].expand(3, 3, 3).nanmedian(0)[0]",
            "T([-1.5, -0.5, -3.0, 1.5, 2.5])",
            "x[::2, None].expand(3, 3, 3).contiguous().nanmedian(0)[0]",
        ),
    ],
)
def test_what_eager_decides_by_kernel_width_or_layout_is_no_failure(judge, body, inputs, instead):
    assert judge(body, inputs, instead).outcome != "fail"


@pytest.mark.parametrize("heads", ["", "[None, None]"], ids=["composite", "fused"])
def test_attention_passes_on_a_nan_in_its_row_alone(judge, heads):
    body = f"F.scaled_dot_product_attention(x{heads}, y{heads}, y{heads})"
    inputs = "T([[nan], [1.0]]), T([[2.0]])"
    assert judge(body, inputs, f"T([[nan], [2.0]]){heads}").outcome == "pass"
    assert judge(body, inputs, f"T([[7.0], [2.0]]){heads}").minor
    assert judge(body, inputs, f"T([[nan], [nan]]){heads}").outcome == "fail"


def test_bilinear_may_ignore_the_autocast_that_reaches_into_eagers_kernel(judge):
    plain, inputs = "F.bilinear(x, x, y), x", "torch.randn(2, 3), torch.randn(4, 3, 3)"
    body = f"torch.autocast('cpu', torch.bfloat16)(lambda: ({plain}))()"
    assert judge(body, inputs, plain).outcome == "pass"
    assert judge(plain, inputs, body).outcome == "fail"
