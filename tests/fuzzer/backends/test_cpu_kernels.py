"""Each CPU target takes the kernels that it is named for."""

import pytest
import torch

from fuzzer.backends import registry
from fuzzer.backends.base import UnavailableError
from fuzzer.observation.kernels import recording
from tests.written import run_once


def kernels(name, model, x):
    try:
        backend = registry.load(name)
    except UnavailableError as error:
        pytest.skip(str(error))
    with torch.no_grad():
        with recording() as ordinary:
            expected = model(x)
        with recording() as taken:
            actual = run_once(backend, model, [x])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4, check_stride=True)
    return set(ordinary), set(taken)


def test_onednn_off():
    ordinary, taken = kernels("onednn-off", torch.nn.Conv2d(2, 2, 5), torch.randn(2, 2, 9, 9))
    assert "aten::mkldnn_convolution" in ordinary - taken


@pytest.mark.parametrize(("dilation", "applies"), [(1, True), (2, False)])
def test_nnpack(dilation, applies):
    model = torch.nn.Conv2d(2, 2, 3, padding=1, dilation=dilation)
    ordinary, taken = kernels("nnpack", model, torch.randn(2, 2, 9, 9))
    assert ("aten::_nnpack_spatial_convolution" in taken - ordinary) == applies


def test_channels_last_spares_a_kernel_that_was_chosen_for_its_strides():
    def attention(x):
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)

    _, taken = kernels("channels-last", attention, torch.randn(1, 2, 3, 4))
    assert "aten::_scaled_dot_product_flash_attention_for_cpu" in taken


def test_channels_last_reaches_the_kernel_and_not_the_result():
    @torch.library.custom_op("probe::channel_stride", mutates_args=())
    def channel_stride(x: torch.Tensor) -> torch.Tensor:
        return torch.full_like(x, x.stride(1))

    x = torch.zeros(2, 3, 4, 5).transpose(2, 3)
    y = run_once(registry.load("channels-last"), channel_stride, [x])
    assert y.unique().tolist() == [1] and y.stride() == x.stride()
