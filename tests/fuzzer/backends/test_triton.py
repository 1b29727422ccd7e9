"""Interpreted kernels compute as a GPU's do, and only what would fail on a GPU is a failure."""

import os

import pytest
import torch
from torch._inductor.codegen.triton import TritonOverrides
from torch._inductor.utils import run_and_get_code

from fuzzer.backends import dynamo, registry
from fuzzer.backends.triton import arithmetic
from tests.written import run_once

if "CI" not in os.environ:
    pytest.importorskip("triton")

ROWS = torch.randn(3, 21, generator=torch.Generator().manual_seed(0))


def run(function, *inputs, **options):
    backend = registry.configure("inductor-triton", options)
    with dynamo.empty_graph_cache():
        return run_once(backend, function, list(inputs))


def error_of(function, *inputs):
    """Return the error's text, and whether it is a refusal."""
    with pytest.raises(Exception) as caught:
        run(function, *inputs)
    return str(caught.value), registry.configure("inductor-triton").refuses(caught.value)


@pytest.mark.parametrize("persistent", [True, False])
def test_reductions_and_scans(persistent):
    def function(x):
        return x.var(1), x.argmax(1), x.prod(1), x.cummax(1), x.logcumsumexp(1), x.amin()

    actual, (code,) = run_and_get_code(run, function, ROWS, persistent_reductions=persistent)
    torch.testing.assert_close(actual, function(ROWS))
    assert ("for r0_offset in" not in code) == persistent and "cpp_pybinding" not in code


@pytest.mark.parametrize("length", [3, 21])
def test_nan_is_both_the_largest_and_the_smallest(length):
    def function(x):
        return x.argmax(), x.argmin()

    x = torch.arange(float(length)).index_fill(0, torch.tensor(1), torch.nan)
    assert run(function, x) == (1, 1)


def test_bfloat16_rounds_to_nearest_even():
    def function(x, y):
        return x.bfloat16(), y.long(), y.double(), y.long().bfloat16(), torch.full_like(y, 0.3)

    x = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, 1.999, -1e-40, torch.inf, torch.nan])
    y = (ROWS * 100).bfloat16()
    torch.testing.assert_close(run(function, x, y), function(x, y), rtol=0, atol=0, equal_nan=True)


def test_libdevice_in_both_precisions():
    def function(*tensors):
        special = (torch.special.bessel_y1, torch.special.erfcx, torch.i0, torch.round)
        unary = (torch.erf, torch.erfinv, torch.isinf, torch.isnan, torch.signbit, *special)
        binary = (torch.nextafter, torch.pow, torch.fmod, torch.atan2)
        return [[f(x) for f in unary] + [f(x, x + 1) for f in binary] for x in tensors]

    x = torch.linspace(0.1, 0.9, 5)
    torch.testing.assert_close(run(function, x, x.double()), function(x, x.double()))


def test_an_atomic_adds_a_broadcast_value_to_every_element():
    def function(x, index):
        return x.index_add(0, index, torch.ones_like(x))

    index = torch.tensor([2, 0, 2])
    torch.testing.assert_close(run(function, ROWS, index), function(ROWS, index))


def test_a_gap_in_our_libdevice_is_a_refusal(monkeypatch):
    monkeypatch.setattr(arithmetic, "SAME_IN_TORCH", "")
    text, is_refusal = error_of(lambda x: x.tanh(), ROWS)
    assert is_refusal and "tanh" in text


def test_a_kernel_that_a_gpu_could_not_compile_is_a_failure(monkeypatch):
    monkeypatch.setattr(TritonOverrides, "tanh", staticmethod("libdevice.tanh({} > 0)".format))
    text, is_refusal = error_of(lambda x: x.tanh(), ROWS)
    assert not is_refusal and "CompilationError" in text


def test_a_kernels_own_assertion_is_a_failure():
    text, is_refusal = error_of(lambda x, index: x[index], ROWS, torch.tensor([0, 3]))
    assert not is_refusal and "index out of bounds" in text


def test_a_warm_pool_of_compilers_is_not_used(monkeypatch):
    monkeypatch.setattr("torch._inductor.async_compile.AsyncCompile.use_process_pool", bool)
    assert run(lambda x: -x, ROWS).equal(-ROWS)


def test_records_say_that_it_was_interpreted():
    assert "interpreted" in registry.load("inductor-triton").probe()["kernels"]
