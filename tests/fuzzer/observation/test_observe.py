import gc
import importlib
import linecache
import pickle
import random
import sys

import pytest
import torch

from fuzzer.backends.base import Backend, uncompiled
from fuzzer.observation.observe import BackendError, observe
from fuzzer.subject import Subject

SOURCE = """\
import random
import numpy as np
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(2, 2)

    def forward(self, x):
        return self.linear(x).to(torch.bfloat16)

def get_inputs():
    return [torch.randn(2) + np.random.rand() + random.random()]
"""


def output(source, backend=None, path=None):
    [value] = observe(Subject(source, path), backend).outputs(0)
    return value


@pytest.mark.parametrize(
    "source",
    [
        SOURCE,
        "\ufeff" + SOURCE.replace("\n", "\r\n"),
        SOURCE.replace("return [", "return (").replace("()]", "(),)"),
        SOURCE.replace("return [", "return (").replace("()]", "())"),
        SOURCE + "if __name__ == '__main__':\n    raise SystemExit",
    ],
    ids=["again", "saved on Windows", "tuple", "lone tensor", "main guard"],
)
def test_the_same_model_gives_the_same_result(source):
    assert output(source).is_identical(output(SOURCE))


def test_an_observation_survives_a_plain_pickle():
    [value] = pickle.loads(pickle.dumps(observe(Subject(SOURCE), None))).outputs(0)
    assert value.type == "bfloat16[2]"
    assert value.is_identical(output(SOURCE))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_finds_the_source():
    scripted = Backend(uncompiled(lambda model, inputs: torch.jit.script(model)(*inputs)))
    assert output(SOURCE, scripted).is_identical(output(SOURCE))


def test_a_run_leaves_no_trace():
    def state():
        generators = random.getstate(), torch.get_rng_state().tolist()
        return {*sys.modules}, {*linecache.cache}, [*sys.path], generators, torch.ones(1).dtype

    output(SOURCE, path="first.py")  # torch imports some modules when it first saves a snapshot
    before = state()
    output(SOURCE + "torch.set_default_dtype(torch.float64)", path="net.py")
    assert state() == before


def test_each_file_imports_its_own_siblings(tmp_path):
    source = "from layers import N\n" + SOURCE.replace("Linear(2, 2)", "Linear(2, N)")
    for width in (3, 4):
        (folder := tmp_path / str(width)).mkdir()
        (folder / "layers.py").write_text(f"N = {width}")
        assert output(source, path=str(folder / "net.py")).array.shape == (width,)


def test_only_what_the_backend_raises_is_its_error():
    with pytest.raises(BackendError) as caught:
        output(SOURCE, Backend(uncompiled(lambda model, inputs: model(torch.ones(5)))))
    assert isinstance(caught.value.__cause__, RuntimeError)
    assert "return self.linear(x)" in caught.value.log
    with pytest.raises(ZeroDivisionError):
        output(SOURCE + "1 / 0", Backend(uncompiled(lambda model, inputs: model(*inputs))))


def test_an_input_that_is_written_to_has_no_gradient_of_its_own():
    source = """
import torch

class Model(torch.nn.Module):
    def forward(self, x, y):
        return x.add_(y)[1:]

def get_inputs():
    return [torch.zeros(2), torch.ones(2, requires_grad=True)]
"""
    places = observe(Subject(source), None).values
    assert [place.key for place in places if place.role == "gradient"] == [1]


UNSEEDED = SOURCE.replace("np.random.rand()", "np.random.default_rng().random()").replace(
    "Linear(2, 2)",
    "Linear(2, 2)\n        self.linear.bias.data += np.random.default_rng().random()",
)


def test_every_run_of_a_file_gets_the_values_of_the_first():
    subject = Subject(UNSEEDED.replace("bfloat16", "float32"), "net.py")
    [first] = observe(subject, None).outputs(0)
    [second] = observe(pickle.loads(pickle.dumps(subject)), None).outputs(0)
    [other] = observe(Subject(subject.source, "net.py"), None).outputs(0)
    assert (first.is_identical(second), first.is_identical(other)) == (True, False)


def test_the_shared_values_are_removed_with_the_subject_and_not_with_a_copy():
    subject = Subject(SOURCE, "net.py")
    folder = subject.snapshot.folder
    observe(pickle.loads(pickle.dumps(subject)), None)
    gc.collect()
    assert any(folder.iterdir())
    del subject
    gc.collect()
    assert not folder.exists()


def test_a_sibling_hides_a_module_of_its_name_from_another_folder(tmp_path, monkeypatch):
    for folder, width in (("backend", 3), ("model", 4)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "sizes.py").write_text(f"N = {width}")
    monkeypatch.syspath_prepend(tmp_path / "backend")
    theirs = importlib.import_module("sizes")
    source = "from sizes import N\n" + SOURCE.replace("Linear(2, 2)", "Linear(2, N)")
    assert output(source, path=str(tmp_path / "model/net.py")).array.shape == (4,)
    assert sys.modules.pop("sizes") is theirs
