"""The forms that translator teams test by hand pass the round trip, or TVM is at fault."""

import pytest
import torch
import torch.nn.functional as F
import tvm
from torch import nn
from torch.utils._pytree import tree_leaves

from fuzzer.backends.tvm.compiled import on_vm
from fuzzer.backends.tvm.refusals import refuses
from fuzzer.backends.tvm.relax.generator import translate
from fuzzer.backends.tvm.relax.importers import to_relax

# A form is an expression over the inputs below. `m` is the module given before the colon.
FORMS = """
    nn.Conv1d(4, 2, 3): m(seq)
    nn.Conv1d(4, 2, 3, bias=False): m(seq)
    nn.Conv2d(4, 2, 3, 2, 1): m(image)
    nn.Conv2d(4, 2, 3, bias=False): m(image)
    torch._nnpack_spatial_convolution(image, image[:, :, :2, :2], None, 1)
    nn.Linear(5, 2): m(x)
    nn.Linear(5, 2, bias=False): m(x), x * m.weight.sum()
    torch.matmul(x, square), torch.bmm(seq, cube), torch.addmm(x, y, square)
    torch.baddbmm(seq, seq, cube, alpha=2, beta=3), torch.baddbmm(seq, seq, cube, beta=0)
    nn.Sequential(nn.ReLU(), nn.SiLU(), nn.GELU(), nn.Sigmoid(), nn.Tanh(), nn.Softmax(1)): m(x)
    nn.ReLU6(): m(x * 9), F.relu6(x * 9)
    F.relu(x), F.silu(x), F.gelu(x), torch.sigmoid(x), torch.tanh(x), F.softmax(x, 0)
    nn.MaxPool2d(2, 1, 1, 2): m(image)
    F.max_pool2d(image, 3, 2, 1)
    nn.AvgPool2d(3, 2): m(image), F.adaptive_avg_pool2d(image, (2, 4))
    F.avg_pool2d(image, 3, 2, 1, ceil_mode=True)
    F.interpolate(image, scale_factor=2.0)
    F.interpolate(image, (4, 9), mode="bilinear")
    nn.BatchNorm2d(4): m(image)
    nn.BatchNorm2d(4).eval(): m(image)
    nn.LayerNorm((6, 6)): m(image)
    nn.GroupNorm(2, 4): m(image)
    nn.Embedding(5, 2): m(labels), m(labels.unsqueeze(0))
    F.cross_entropy(x, labels)
    nn.CrossEntropyLoss(torch.rand(5), ignore_index=1, reduction="sum"): m(x, labels)
    F.scaled_dot_product_attention(image, image, image)
    F.scaled_dot_product_attention(image, image, image, is_causal=True)
    F.scaled_dot_product_attention(image, image, image, image)
    x + y, x - y, x * y, x / y, x // y, x.abs() ** y, x < y
    x + 2, x - 2, x * 2, x / 2, x // 2.0, x**2, x < 0.5
    x // 2
    labels / 2
    torch.max(x, y)
    x.sin(), x.cos(), x.exp(), x.abs().sqrt(), x.abs().rsqrt(), x.round(), -x, x.clamp(0, 1)
    x.sum(1), seq.sum((0, 2), keepdim=True), x.mean(1), seq.mean((0, 2), keepdim=True)
    x.max(), x.min()
    x.argmax(), x.argmin(), x.argmax(1), x.argmin(0, keepdim=True)
    x.cumsum(1, dtype=torch.float64)
    torch.aminmax(x), torch.aminmax(x, dim=1, keepdim=True)
    torch._aminmax(x), torch._aminmax(x, 1, True)
    torch.aminmax(x, dim=0, out=(square[0], square[1]))
    image.flatten(1), x.unsqueeze(1).squeeze(), x.unsqueeze(0).squeeze(0), x.expand(2, 3, 5)
    seq.permute(2, 0, 1), x.transpose(0, 1), x.reshape(5, 3), x.view(-1)
    x.split(2, 1), x.chunk(2)
    x[1]
    x[0, 1::2]
    x[:, None, 1::2]
    x.repeat_interleave(2), x.repeat_interleave(2, 1)
    x.repeat_interleave(labels, 0)
    x.repeat_interleave(labels[:1])
    torch.arange(5) + labels[:1], x.new_ones(2, 3), x.tril(1), x.triu(-1)
    x.half().float(), x.type(torch.float64), x.to(torch.int32), x.to("cpu")
    x.fill_(2), y.tril_(), square.triu_(1)
    x.add_(y), x
    x[:, 1:3].copy_(y[:, :2]), x
    square.transpose(0, 1).copy_(x[:1]), square
    x.add_(1)[:2].copy_(y[1:]), x
    torch.arange(3)
    x
    (x,)
    x.size(), x.shape
    [(a := x.to(dtype)) + a for dtype in (torch.int8, torch.int16, torch.float16, torch.float64)]
""".strip().split("\n    ")

SHAPES = dict(x=(3, 5), y=(3, 5), square=(5, 5), seq=(2, 4, 5), cube=(2, 5, 5), image=(2, 4, 6, 6))

# The forms that do not pass on TVM 0.27. The refused ones are named by a part of their text.
REFUSED = {
    "fx": ("_nnpack", "aminmax", "repeat_interleave", "add_"),
    "export": ("_nnpack", "aminmax", "repeat_interleave(labels", "x.size()"),
}
RAISES = {"fx": ("x.max(), x.min()",), "export": ("x // 2",)}
WRONG = {
    "fx": (
        "F.max_pool2d(image, 3, 2, 1)",
        "F.interpolate(image, scale_factor=2.0)",
        "nn.BatchNorm2d(4).eval(): m(image)",
        "labels / 2",
        "x[1]",
        "x[0, 1::2]",
        "x[:, 1:3].copy_(y[:, :2]), x",
        "square.transpose(0, 1).copy_(x[:1]), square",
    ),
    "export": ("labels / 2",),
}


def subject(form):
    """A fresh model and its inputs."""
    torch.manual_seed(0)
    module, _, body = form.rpartition(": ")
    tensors = {name: torch.randn(shape) for name, shape in SHAPES.items()}
    tensors["labels"] = torch.tensor([2, 1, 3])
    inputs = {name: value for name, value in tensors.items() if name in body}
    scope = {"torch": torch, "nn": nn, "F": F}
    forward = eval(f"lambda self, {', '.join(inputs)}: (lambda m: ({body}))(self.m)", scope)
    model = type("Model", (nn.Module,), {"forward": forward})()
    model.m = eval(module or "None", scope)
    return model, list(inputs.values())


def agree(these, those):
    try:
        torch.testing.assert_close(tree_leaves(these), tree_leaves(those), rtol=1e-4, atol=1e-4)
    except AssertionError:
        return False
    return True


def outcome(form, importer):
    model, inputs = subject(form)
    expected = model(*inputs)
    model, inputs = subject(form)
    try:
        module = to_relax(model, inputs, importer)
    except Exception as error:
        return "refused" if refuses(error) else "raises"
    generated = translate(module).build()(*inputs)
    if agree(generated, expected):
        return "passes"
    assert agree(generated, on_vm(module)(inputs)), "the generator is at fault"
    return "wrong"


def outcome_on_tvm_0_27(form, importer):
    if any(part in form for part in REFUSED[importer]):
        return "refused"
    return (
        "raises" if form in RAISES[importer] else "wrong" if form in WRONG[importer] else "passes"
    )


@pytest.mark.parametrize("importer", ["fx", "export"])
@pytest.mark.parametrize("form", FORMS)
@torch.no_grad()
def test_a_form_passes_or_is_wrong_in_the_same_way_once_compiled(form, importer):
    if "_nnpack" in form and not torch._nnpack_available():
        pytest.skip("this CPU has no NNPACK")
    found = outcome(form, importer)
    if tvm.__version__.startswith("0.27."):
        assert found == outcome_on_tvm_0_27(form, importer)
