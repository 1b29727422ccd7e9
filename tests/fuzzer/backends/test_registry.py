import subprocess
import sys

import pytest

from fuzzer.backends import registry
from fuzzer.backends.base import UnavailableError
from strategies.errors import InputError


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [
        ("onnx", "onnx"),
        (" AOT_Eager ", "aot-eager"),
        ("inductor, device = CUDA:1", "inductor,device=cuda:1"),
        ("inductor,device=cpu", "inductor"),
        ("torchscript,mode=script,", "torchscript"),
        ("CUDA:1", "cuda:1"),
        ("hpu:0", "hpu:0"),
        ("sim,plugin=vendor.torch", "sim,plugin=vendor.torch"),
        ("my.module:run,writes-back=True,level=2", "my.module:run,level=2,writes_back=true"),
    ],
)
def test_spellings_of_one_backend_are_one_name(typed, canonical):
    assert registry.canonical(typed) == canonical == registry.canonical(canonical)


def test_a_users_file_is_named_by_its_absolute_path(tmp_path, monkeypatch):
    (tmp_path / "old, slow é.py").touch()
    monkeypatch.chdir(tmp_path)
    assert registry.canonical("old, slow é.py:run,k=1") == f"{tmp_path}/old, slow é.py:run,k=1"


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("", "Unknown backend"),
        ("onxx", "Did you mean onnx"),
        ("onnx,inductor", "once for each backend"),
        ("onnx,opset=3", "onnx takes none"),
        ("inductor,devcie=cuda", "Did you mean device"),
        ("inductor,device=", "has no value"),
        ("inductor,device=1", "is no device"),
        ("inductor,device=cuda,device=cpu", "given twice"),
        ("torchscript,mode=fx", "script or trace"),
        ("mine.py", "mine.py:run"),
        ("mine.py:", "Name a function"),
        ("absent.py:run", "no Python file"),
        ("~nobody9/x.py:run", "Cannot look for"),
        ("x" * 300 + ".py:run", "Cannot look for|no Python file"),
        ("npu,plugin=absent.py", "no Python file"),
    ],
)
def test_a_bad_name_says_what_to_do(typed, message):
    with pytest.raises(InputError, match=message):
        registry.canonical(typed)


def test_whatever_names_code_is_the_users():
    assert all(map(registry.is_users, ["a.py:run", "a.b:run", "npu,plugin=a", "cuda:0, plugin=a"]))
    assert not any(map(registry.is_users, ["onnx", "cuda:1", "hpu:0", "inductor,device=cuda:1"]))


def test_names_are_checked_without_torch():
    script = (
        "import sys; from fuzzer.backends import registry as r;"
        "[r.canonical(name) for name in r.names()]; r.canonical('inductor,device=cuda');"
        "assert 'inductor' in r.defaults() and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(registry.BUILT_IN, "openvino", {"absent_module": "its-package"})
    assert "openvino" not in registry.defaults()
    with pytest.raises(UnavailableError, match=r"pip install its-package$"):
        registry.load("openvino")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("cuda:99", "finds no cuda device|There is no cuda:99"),
        ("inductor,device=cuda:99", "finds no cuda device|There is no cuda:99"),
        ("unheard:0", "plugin=MODULE"),
        ("sim,plugin=absent_module", "No module named 'absent_module'"),
    ],
)
def test_a_missing_device_says_why(spec, message):
    with pytest.raises(UnavailableError, match=message):
        registry.load(spec)
