"""A bug planted in one stage shows there, and not before."""

import pytest
import torch

from fuzzer.backends import registry
from tests.written import run_once


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.silu(x)


def first_wrong(name):
    x = torch.arange(3.0)
    for stage in registry.load(name).stages[:-1]:
        (y,) = torch.utils._pytree.tree_leaves(run_once(stage, Model().eval(), [x]))
        if not torch.allclose(y, Model()(x)):
            return stage.name
    return None


def test_the_onnx_optimiser(monkeypatch):
    pytest.importorskip("onnxscript")

    def optimize(program):
        for node in program.model.graph:
            node.op_type = node.op_type.replace("Mul", "Add")

    monkeypatch.setattr(torch.onnx.ONNXProgram, "optimize", optimize)
    assert first_wrong("onnx") == "optimiser"


@pytest.mark.parametrize(("name", "package"), [("onnx", "onnxscript"), ("tvm-export", "tvm")])
def test_pytorchs_export_comes_before_the_translator(monkeypatch, name, package):
    pytest.importorskip(package)
    export = torch.export.export
    monkeypatch.setattr(torch.export, "export", lambda _, args: export(torch.nn.Tanh(), args))
    assert first_wrong(name) == "export"
    assert registry.load(name).stages[0].is_shared


def test_an_invalid_graph_is_the_exporters():
    pytest.importorskip("onnxruntime")
    with pytest.raises(Exception, match=r"unsupported type: tensor\(int64\)"):
        run_once(registry.load("onnx-legacy").stages[-2], torch.nn.Tanh(), [torch.arange(3)])


def test_the_decompositions(monkeypatch):
    from torch._inductor import compile_fx

    table = {torch.ops.aten.silu.default: torch.neg}
    monkeypatch.setattr(compile_fx, "select_decomp_table", lambda: table)
    assert first_wrong("inductor") == "decompositions"
