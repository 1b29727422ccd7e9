"""The generator against TVM's compiled module, on graphs written directly in Relax."""

import subprocess
import sys

import pytest
import torch
from torch.utils._pytree import tree_leaves
from tvm import relax
from tvm.relax import op

from fuzzer.backends.tvm.compiled import on_vm
from fuzzer.backends.tvm.relax.generator import translate
from fuzzer.backends.tvm.relax.operators import OPERATORS

SEED = torch.Generator().manual_seed(0)


def normal(*shape):
    return torch.randn(shape, generator=SEED)


INPUTS = {
    "x": normal(3, 5),
    "y": normal(3, 5),
    "unit": normal(3, 5).sigmoid(),
    "halves": torch.arange(-5, 6) / 2,
    "i": torch.tensor([-7, -1, 0, 5, 100], dtype=torch.int32),
    "j": torch.tensor([2, 3, 1, 4, 3], dtype=torch.int32),
    "p": torch.tensor([True, True, False, False]),
    "q": torch.tensor([True, False, True, False]),
    "rows": torch.tensor([2, 0, 1]),
    "picks": torch.tensor([[4, 0], [1, 2], [3, 1]]),
    "c4": normal(4),
    "d4": normal(4),
    "v4": normal(4).abs(),
    "im1": normal(2, 4, 7),
    "im2": normal(2, 4, 7, 6),
    "im3": normal(1, 4, 5, 4, 6),
    "k1": normal(4, 2, 3),
    "k2": normal(4, 2, 3, 2),
    "k3": normal(4, 2, 2, 3, 2),
    "theta": normal(2, 2, 3),
}

SIMPLE = "abs asinh atan ceil cos cosh erf exp floor isfinite isinf isnan negative sigmoid sign sin"
PAIRS = "add subtract multiply divide floor_divide mod floor_mod maximum minimum equal not_equal"
WINDOWS = {
    1: "strides=2, padding=(1, 2), dilation=1",
    2: "strides=(2, 1), padding=(1, 0, 2, 1), dilation=(1, 2)",
    3: "strides=(1, 2, 3), padding=(1, 0, 1, 0, 1, 1), dilation=1",
}
RESIZES = [
    f"method='{method}', coordinate_transformation_mode='{mode}', rounding_method='{rounding}'"
    for mode in ("half_pixel", "asymmetric", "align_corners")
    for method, rounding in [
        ("nearest_neighbor", "round"),
        ("nearest_neighbor", "floor"),
        ("nearest_neighbor", ""),
        ("linear", "round"),
        ("cubic", "round"),
    ]
]

FAMILIES = {
    "unary": [
        *(f"{name}(x)" for name in f"{SIMPLE} sinh square tan tanh trunc".split()),
        *(f"{name}(unit)" for name in ("acos", "asin", "atanh", "log", "rsqrt", "sqrt")),
        *("acosh(exp(unit))", "round(halves)", "bitwise_not(i)", "logical_not(p)"),
        *("astype(halves, 'int8')", "clip(x, -0.5, float('inf'))", "clip(i, -2, 7)"),
    ],
    "binary": [
        *(f"{name}({pair})" for name in PAIRS.split() for pair in ("x, y", "i, j")),
        *(f"{name}(i, j)" for name in ("less", "less_equal", "greater", "greater_equal")),
        *(
            f"{kind}_{name}(p, q)"
            for kind in ("bitwise", "logical")
            for name in ("and", "or", "xor")
        ),
        *("left_shift(i, j)", "right_shift(i, j)", "power(unit, x)", "atan2(x, y)"),
        *("log_add_exp(x, y)", "where(p, c4, d4)", "subtract(const(-2.5), x)"),
    ],
    "creation": [
        *("arange(1, 8, 3)", "eye(3, 4, 1)", "full((2, 3), const(2.5), 'int32')"),
        *("full_like(x, const(7))", "ones((2,), 'bool')", "ones_like(i)", "zeros((), 'float16')"),
        *(
            "zeros_like(x)",
            "one_hot(picks, 1, 0, 5, axis=1)",
            "hamming_window(5, True, 0.5, 0.4, 'float32')",
        ),
        *("shape_to_tensor(ShapeExpr((3, 4)))", "null_value()", "tril(x, 1)", "triu(x, -1)"),
    ],
    "shapes": [
        *("broadcast_to(c4, (2, 4))", "concat((x, y), 1)", "expand_dims(x, (0, -1))"),
        *("flatten(x)", "flip(x, -1)", "meshgrid((c4, halves), 'xy')", "permute_dims(im1)"),
        *("permute_dims(im1, (1, -1, 0))", "reshape(x, (-1, 3))", "squeeze(im3)"),
        *("split(x, 3, 1)", "split(im1, 3, 2)", "split(x, (1, 4), -1)"),
        *("stack((x, y), -1)", "tile(x, (2, 1, 2))"),
    ],
    "indexing": [
        *("bucketize(x, halves, right=True)", "gather_elements(x, picks, 1)"),
        *("index_put(c4, (rows,), take(d4, rows, 0), True)", "index_tensor(x, (rows, rows))"),
        *("scatter_elements(x, picks, take(y, const([0, 1]), 1), 1)", "take(x, picks, 1)"),
        "take(rows, const([-1, -7, 1]))",
        "slice_scatter(x, take(y, const([0, 1]), 1), 1, 5, 2, 1)",
        *(
            "strided_slice(x, (1, 0), (-4, 1), (99, 3))",
            "strided_slice(x, (1,), (4,), (0,), (-2,))",
        ),
    ],
    "reductions": [
        *(
            f"{name}(im1{rest})"
            for name in ("max", "min", "mean", "prod", "std", "sum", "variance")
            for rest in ("", ", (0, -1), True")
        ),
        *("sum(i)", "mean(picks)", "argmax(x)", "argmin(x, 1, True)", "median(x)", "median(x, 1)"),
        *("cumsum(i, 0)", "cumprod(x, 1, 'float64')", "argsort(j, descending=True)", "topk(j, 3)"),
        *("topk(x, 2, 0, 'values', False)", "einsum((x, y), 'ij,kj->ki')", "outer(c4, halves)"),
        "matmul(c4, im1, 'float64')",
    ],
    "activations": [
        *(f"nn.{name}(x)" for name in ("gelu", "gelu_tanh", "relu", "selu", "silu", "softmax")),
        *("nn.leakyrelu(x, 0.3)", "nn.log_softmax(x, 0)", "nn.softplus(x, 2.0, 1.0)"),
        *("nn.prelu(im1, c4)", "nn.nll_loss(x, rows, None, 'sum', 1)", "nn.nll_loss(x, rows)"),
    ],
    "convolutions": [
        f"nn.conv{n}d{kind}(im{n}, k{n}, {window}, groups=2{extra})"
        for n, window in WINDOWS.items()
        for kind, extra in [
            ("", ""),
            ("_transpose", f", output_padding={(1, (1, 0), (0, 1, 2))[n - 1]}"),
        ]
    ],
    "pools": [
        *(
            f"nn.{kind}_pool{n}d(im{n}, 3, {window}, ceil_mode={ceil}, count_include_pad={count})"
            for n, window in WINDOWS.items()
            for kind, count in [("max", False), ("avg", False), ("avg", True)]
            for ceil in (False, True)
        ),
        *(f"nn.adaptive_avg_pool{n}d(im{n}, 3)" for n in WINDOWS),
    ],
    "norms": [
        *(f"nn.batch_norm(im2, c4, d4, d4, v4, 1, training={mode})" for mode in (False, True)),
        *("nn.layer_norm(im1, c4, d4, 1)", "nn.layer_norm(stack((x, y)), x, y, (-2, -1))"),
        *("nn.group_norm(im2, c4, d4, 2, 1, (2, 3))", "nn.instance_norm(im2, c4, d4, 1, (2, 3))"),
        *("nn.attention(im2, im2, im2)", "nn.attention(im2, im2, im2, causal_mask='TopLeft')"),
        "nn.attention(im2, im2, im2, broadcast_to(c4, (2, 7, 4, 4)))",
    ],
    "images": [
        *(
            f"nn.pad(im1, (0, 0, 1, 0, 2, 3), '{mode}', 1.5)"
            for mode in ("constant", "reflect", "replicate", "circular")
        ),
        *(f"image.resize2d(im2, (10, 4), {resize})" for resize in RESIZES),
        "image.resize3d(im3, (3, 7, 6))",
        "image.affine_grid(theta, (3, 4))",
        "image.grid_sample(im2, image.affine_grid(theta, (3, 4)))",
    ],
}
SHUFFLE = "nn.pixel_shuffle(im2, 2)"
ASSERTION = "assert_op(min(take(p, rows, 0)), format='all true')"


def graph(*expressions):
    variables = {
        name: relax.Var(name, relax.TensorType(x.shape, str(x.dtype).removeprefix("torch.")))
        for name, x in INPUTS.items()
    }
    names = {**vars(op), **variables, "const": relax.const, "ShapeExpr": relax.ShapeExpr}
    builder = relax.BlockBuilder()
    with builder.function("main", list(variables.values())):
        builder.emit_func_output([builder.emit(eval(text, names)) for text in expressions])
    return builder.get()


@pytest.mark.parametrize("family", FAMILIES)
def test_generated_torch_agrees_with_the_compiled_module(family):
    module = graph(*FAMILIES[family])
    compiled = on_vm(module)(list(INPUTS.values()))
    generated = translate(module).build()(*INPUTS.values())
    for text, ours, theirs in zip(FAMILIES[family], generated, compiled, strict=True):
        torch.testing.assert_close(
            tree_leaves(ours), tree_leaves(theirs), msg=lambda why, text=text: f"{text}: {why}"
        )


def test_pixel_shuffle_which_tvm_0_27_cannot_compile_agrees_with_eager():
    (shuffled,) = translate(graph(SHUFFLE)).build()(*INPUTS.values())
    assert torch.equal(shuffled, torch.pixel_shuffle(INPUTS["im2"], 2))


def test_an_assertion_in_the_graph_is_checked():
    generated = translate(graph(ASSERTION)).build()
    generated(*{**INPUTS, "rows": torch.tensor([0, 1, 1])}.values())
    with pytest.raises(RuntimeError):
        generated(*INPUTS.values())


def test_those_graphs_hold_every_operator_in_the_table():
    (block,) = graph(SHUFFLE, ASSERTION, *(text for texts in FAMILIES.values() for text in texts))[
        "main"
    ].body.blocks
    calls = [binding.value for binding in block.bindings if isinstance(binding.value, relax.Call)]
    assert {call.op.name.removeprefix("relax.") for call in calls} == set(OPERATORS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nonzero(x)", "relax.nonzero"),
        ("cumsum(x, 0, exclusive=True)", r"cumsum\(exclusive=True\)"),
        ("nn.max_pool2d(im2, layout='NHWC')", "layout=NHWC"),
    ],
)
def test_what_the_table_cannot_say_is_refused_by_name(text, cause):
    with pytest.raises(NotImplementedError, match=cause):
        translate(graph(text))


def test_a_negative_index_is_out_of_bounds_as_it_is_in_relax():
    (taken,) = translate(graph("take(c4, const([-1, 3, 4]), 0)")).build()(*INPUTS.values())
    assert taken.isnan().tolist() == [True, False, True]


def test_gelu_of_inf_is_inf():
    model = translate(graph("nn.gelu(const([float('inf')] * 40))")).build()
    assert model(*INPUTS.values())[0].isposinf().all()


def test_a_weight_used_twice_is_stored_once():
    translation = translate(graph("add(add(c4, w := const([1.0, 2.0, 3.0, 4.0])), w)"))
    assert [weight.tolist() for weight in translation.weights.values()] == [[1, 2, 3, 4]]


def test_the_source_needs_only_torch(tmp_path):
    source = translate(graph("nn.conv2d(im2, k2, groups=2)", "divide(i, j)")).source
    check = "import sys; Model(); assert not {'tvm', 'fuzzer'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", source + check], check=True, cwd=tmp_path)
