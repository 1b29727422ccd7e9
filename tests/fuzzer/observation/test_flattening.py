"""Models as people write them, on backends that take and return only tensors."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

from fuzzer.backends import registry
from torchdissent import assert_agrees

BACKENDS = [
    *("export", "aot-eager", "torchscript,mode=trace"),
    *("onnx", "onnx-legacy", "openvino", "tvm-export", "tvm-fx"),
]


class Cache:
    def __init__(self, keys):
        self.keys = keys


@dataclass
class Output:
    logits: torch.Tensor
    loss: torch.Tensor | None
    more: dict
    cache: Cache


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, labels, scale, batch):
        assert labels is None
        y = self.linear(x) * scale
        return Output(y, None, {"sum": y + batch["pair"][1]}, Cache(y * batch["pair"][0]))


class Masked(nn.Module):
    def forward(self, batch):
        return batch["x"] * batch["mask"]


def keywords():
    batch = {"pair": (torch.randn(4), torch.randn(2, 4))}
    return {"batch": batch, "scale": 0.5, "labels": None, "x": torch.randn(2, 4)}


def installed(backend):
    for package in registry.manifest(backend).packages:
        pytest.importorskip(package)
    return backend


@pytest.mark.parametrize("backend", BACKENDS)
def test_keywords_nested_inputs_and_objects_pass(backend):
    assert_agrees(Model().eval(), installed(backend), inputs=keywords())


@pytest.mark.parametrize("backend", ["onnx", "openvino"])
def test_a_last_argument_that_is_a_dict_is_not_taken_for_keywords(backend):
    batch = {"x": torch.randn(4), "mask": torch.randn(4)}
    assert_agrees(Masked().eval(), installed(backend), inputs=[batch])


@pytest.mark.parametrize(("position", "name"), [(0, "logits"), (1, "more.sum"), (2, "cache.keys")])
def test_a_wrong_part_of_an_output_is_named(position, name):
    def backend(model, inputs):
        assert all(map(torch.is_tensor, inputs))
        return [y + (i == position) for i, y in enumerate(model(*inputs))]

    with pytest.raises(AssertionError, match=f"^fail: {name}"):
        assert_agrees(Model(), backend, inputs=keywords())
