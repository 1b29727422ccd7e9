"""Each speed-up still takes hold of the installed torch, and none changes what a backend does."""

import inspect
import re
from contextlib import contextmanager
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import sympy
import torch
from torch._inductor import cpp_builder
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.utils import run_and_get_code
from torch.utils._sympy.functions import FloorDiv, ModularIndexing

from fuzzer.backends import dynamo, registry, speedups
from fuzzer.sandbox import sites
from tests.written import run_once

pytestmark = pytest.mark.slow


class Model(torch.nn.Module):
    def forward(self, x, index):
        # The matrix product is a library call, so there is a kernel on each side of it.
        y = torch.nn.functional.silu(x.t().reshape(3, 20)) @ x.reshape(20, 3)
        return y[index].softmax(1)


def inputs(index=2):
    return [torch.linspace(-1, 1, 60).reshape(4, 15), torch.tensor([0, index])]


@contextmanager
def watched(backend, monkeypatch):
    """Apply a backend's speed-ups, and check that the run calls each function that they patch."""
    patched, used = set(), set()

    def watching(name, value):
        def call(*arguments, **keywords):
            used.add(name)
            return value(*arguments, **keywords)

        if isinstance(value, list | staticmethod) or name == "Callable":
            return value
        patched.add(name)
        return call

    def multiple(owner, **values):
        return patch.multiple(owner, **{name: watching(name, values[name]) for name in values})

    def one(owner, name, value):
        return multiple(owner, **{name: value})

    monkeypatch.setattr(speedups, "patch", SimpleNamespace(object=one, multiple=multiple))
    with speedups.applied(backend.speedups):
        yield
    assert used == patched


def test_inductor_generates_the_same_code_and_builds_it_at_once(monkeypatch, tmp_path):
    def compiled():
        with dynamo.empty_graph_cache():
            y, (code,) = run_and_get_code(run_once, backend, Model(), inputs())
        return y, re.sub(r"# (AOT ID|kernel path).*", "", code)

    backend, commands, run = registry.load("inductor"), [], cpp_builder._run_compile_cmd
    expected, shipped_code = compiled()
    assert shipped_code.count("cpp_pybinding") == 2

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cpp_builder, "_run_compile_cmd", lambda *a: commands.append(a) or run(*a))
    for cached in vars(torch._inductor.sizevars).values():
        getattr(cached, "cache_clear", lambda: None)()
    with watched(backend, monkeypatch):
        actual, code = compiled()
        with pytest.raises(RuntimeError, match="index out of bounds"):
            run_once(backend, Model(), inputs(index=7))
    assert code == shipped_code and actual.equal(expected)
    ((command, _),) = commands
    assert "-ltorch" not in command and re.findall(r"-O\w", command)[-1] == "-Og"


@torch._inductor.config.patch(compile_threads=1)  # as in a sandbox
def test_a_kernel_that_does_not_compile_has_the_same_site():
    source = '#include <torch/csrc/inductor/cpp_prefix.h>\nextern "C" void kernel() { char{300}; }'
    found = set()
    for patches in ((), speedups.INDUCTOR_CPU):
        with speedups.applied(patches), pytest.raises(Exception, match="narrowing") as caught:
            compiler = AsyncCompile()
            compiler.wait({"kernel": compiler.cpp_pybinding([], source)})
        found.add(sites.site(caught.value))
    assert len(found) == 1


def test_a_kernel_that_raises_has_the_same_site():
    class Remainder(torch.nn.Module):
        def forward(self, x):
            return x % (x - x)

    found = set()
    for patches in ((), speedups.INDUCTOR_CPU):
        with (
            speedups.applied(patches),
            dynamo.empty_graph_cache(),
            pytest.raises(RuntimeError, match="ZeroDivisionError") as caught,
        ):
            run_once(registry.load("inductor"), Remainder(), [torch.tensor([1, 2])])
        found.add(sites.site(caught.value))
    assert len(found) == 1


def test_sympy_gives_the_same_forms():
    random, symbols = Random(0), sympy.symbols("x:3", integer=True, nonnegative=True)

    def affine():
        terms = random.sample([*symbols, sympy.S.One], random.randint(1, 4))
        return sum(random.choice([-12, -2, -1, 1, 2, 4, 6]) * term for term in terms)

    indices = [affine() for _ in range(40)]
    indices += [2 * FloorDiv(affine(), 5) + ModularIndexing(affine(), 1, 7) for _ in range(5)]
    indices += [(symbols[0] + 1) ** 2 - symbols[0] ** 2, symbols[0] / 2 + symbols[1] / 2]
    expected = [sympy.srepr(sympy.simplify(index)) for index in indices]
    with speedups.quick_simplify():
        assert [sympy.srepr(sympy.simplify(index)) for index in indices] == expected


def test_onnx_exports_the_same_graph(monkeypatch):
    def exported():
        program = torch.onnx.export(Model().eval(), tuple(inputs()), verbose=False)
        return [(node.op_type, node.attributes.keys()) for node in program.model.graph]

    pytest.importorskip("onnxscript")
    backend, expected = registry.load("onnx"), exported()
    with watched(backend, monkeypatch):
        assert exported() == expected


def test_tvm_computes_the_same_results(monkeypatch):
    pytest.importorskip("tvm")
    backend, model, x = registry.load("tvm-fx"), torch.nn.Softmax(1), torch.rand(2, 3)
    with watched(backend, monkeypatch):
        torch.testing.assert_close(run_once(backend, model, [x]), model(x))


def test_aotinductors_wrapper_is_barely_optimised(monkeypatch):
    commands, run = [], cpp_builder._run_compile_cmd
    monkeypatch.setattr(cpp_builder, "_run_compile_cmd", lambda *a: commands.append(a) or run(*a))
    x = torch.rand(3)  # a constant of the model, so that no earlier build serves
    (model := torch.nn.PReLU()).weight.data = x[:1]
    with speedups.lean_package(), torch.no_grad():
        assert run_once(registry.load("aoti"), model, [-x]).equal(model(-x))
    assert sum("-Og" in command for command, _ in commands) == 1


def test_the_tests_above_cover_each_speedup():
    public = inspect.getmembers(speedups, inspect.isfunction)
    defined = {f for name, f in public if name[0] != "_" and not inspect.signature(f).parameters}
    tested = (*speedups.INDUCTOR_CPU, *speedups.ONNX, *speedups.TVM, speedups.lean_package)
    assert defined == set(tested)
