from textwrap import indent

import pytest

from fuzzer.capture.recorder import Gap, capture
from fuzzer.observation.observe import observe
from fuzzer.subject import Subject
from strategies.generate.sampling import sample
from strategies.generate.strategy import programs
from strategies.source.render import source

MODEL = """
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.part = {part}
        self.train({training})

    def forward(self, x, y):
{body}

def get_inputs():
    return [torch.rand(2, 4, 4), torch.rand(2, 4, 4)]
"""


def model(body, part=None, training=False):
    return Subject(MODEL.format(body=indent(body, " " * 8), part=part, training=training))


def forward(subject):
    text = source(capture(subject).program)
    body = text.partition("def forward")[2].partition("\n\n")[0]
    return "\n".join(line.strip() for line in body.splitlines()[1:])


def assert_same_outputs(subject, program):
    ours, theirs = (observe(s, None).outputs(0) for s in (Subject(source(program)), subject))
    assert distinct(ours) == distinct(theirs), subject.source


def distinct(values):
    return {(value.type, value.array.tobytes()) for value in values if value.is_tensor}


@pytest.mark.parametrize(
    "body",
    [
        *(
            f"return x {symbol} y"
            for symbol in ("+", "-", "*", "/", "//", "%", "**", "@", "<", "==")
        ),
        *(f"return 2 {symbol} x" for symbol in ("+", "-", "*", "/", "**")),
        "t0 = 2 * x\nreturn t0 * 2",
        "return -x",
        "return x.add(y)",
        "return torch.add(x, y, alpha=2)",
        "return x.lt(y)",
        "x += y\nreturn x",
        "x.add_(y)\nreturn x",
        "t0 = x.add_(y)\nreturn t0.sum()",
        "torch.mul(x, 2, out=y)\nreturn y",
        "x[0, 1:] = 2\nreturn x",
        "return x[..., None, ::2]",
        "return x.mT",
        "return x.view(-1)",
        "return x.view(4, 8)",
        "return x.view((4, 8))",
        "return x.sum([0, 1])",
        "return x.std(False)",
        "return x.to(torch.float16)",
        "return x.to(y)",
        "return x.half()",
        "return torch.max(x, y)",
        "t0 = torch.max(x, 1)\nreturn t0[1]",
        "return torch.cat((x, y), dim=1)",
        "return torch.cat((x, y), 1)",
        "return torch.einsum('bij,bjk->bik', x, y)",
        "return F.avg_pool2d(x, 2)",
        "return F.avg_pool2d(x, kernel_size=2, divisor_override=3)",
        "return F.max_pool2d(x, 2, ceil_mode=True)",
        "t0 = F.max_pool2d(x, 2, return_indices=True)\nreturn t0[1]",
        "return F.celu(x, alpha=2.0)",
    ],
)
def test_the_spelling_is_kept(body):
    assert forward(model(body)) == body


def test_an_overload_is_read_as_torch_reads_it():
    calls = capture(model("return x.max(y), x.max(1), x.std(1), x.std(False)")).program.calls
    assert [(call.op, *call.arguments) for call in calls] == [
        ("maximum", "input", "other"),
        ("max", "input", "dim"),
        ("std", "input", "dim"),
        ("std", "input", "unbiased"),
    ]


def test_python_values_become_constants():
    body = "return x.view(x.size(0), np.int64(-1)) * x.shape[-1] ** 0.5"
    assert forward(model(body)) == "t0 = x.view(2, -1)\nreturn t0 * 2.0"


@pytest.mark.parametrize(
    "part",
    [
        "nn.Conv2d(2, 4, 3, stride=(2, 1), groups=2, bias=False)",
        "nn.AvgPool2d(3, stride=2, divisor_override=5)",
        "nn.BatchNorm1d(4, eps=0.1)",
        "nn.LayerNorm((4,), bias=False)",
        "nn.ConstantPad1d((1, 2), 3.0)",
        "nn.LSTM(4, 3, batch_first=True)",
        "nn.LSTM(4, 3, bias=False)",
        "nn.ReLU(inplace=True)",
    ],
)
@pytest.mark.parametrize("training", [False, True])
def test_a_module_stays_a_module(part, training):
    subject = model("return self.part(x)", part, training)
    captured = capture(subject)
    assert f"self.m0 = {part}\n" in source(captured.program)
    assert list(captured.submodules.values()) == ["part"]
    assert_same_outputs(subject, captured.program)


@pytest.mark.parametrize(
    ("part", "arguments"),
    [
        ("nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)", "x"),
        ("nn.TransformerDecoderLayer(4, 2, 8)", "x, y"),
        ("nn.MultiheadAttention(4, 2, add_bias_kv=True)", "x, y, y"),
        ("type('Mine', (nn.Linear,), {})(4, 3)", "x"),
    ],
)
def test_what_the_catalogue_does_not_spell_is_followed_inside(part, arguments):
    subject = model(f"return self.part({arguments})", part)
    captured = capture(subject)
    assert captured.gaps == ()
    assert all(path.startswith("part") for path in captured.submodules.values())
    assert_same_outputs(subject, captured.program)


def test_a_call_outside_the_catalogue_is_named_and_cut_out():
    subject = model("return torch.linalg.inv(x.exp()) + y")
    assert capture(subject).gaps == (Gap("torch.linalg.inv", "", "it is outside the catalogue"),)
    assert forward(subject) == "t0 = x.exp()\nt1 = z + y\nreturn t1, t0"


def test_what_is_random_or_complex_is_left_out():
    subject = model("return torch.fft.fft(self.part(x)).abs() * 2", "nn.Dropout()", training=True)
    assert [(gap.operator, gap.submodule, gap.reason) for gap in capture(subject).gaps] == [
        ("nn.Dropout", "part", "it gives other values each time, or has hidden state"),
        ("torch.fft.fft", "", "it is outside the catalogue"),
        ("torch.Tensor.abs", "", "programs have no complex64 tensors"),
    ]


def test_drawn_programs_are_captured_whole():
    for program in sample(programs(nodes=(1, 4)), 150, 0):
        subject = Subject(source(program))
        captured = capture(subject)
        assert captured.gaps == (), subject.source
        if captured.program.outputs:
            assert_same_outputs(subject, captured.program)
