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
        ("inductor,freezing=False,threads=1", "inductor"),
        (
            "inductor,options.cpp.simdlen=1,max-autotune=TRUE",
            "inductor,max_autotune=true,options.cpp.simdlen=1",
        ),
        ("onnx,provider=CUDAExecutionProvider,opset=20", "onnx,opset=20,provider=CUDA"),
        ("openvino,device=gpu.1,precision=f32", "openvino,device=GPU.1"),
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
        ("nnpack,opset=3", "nnpack takes python"),
        ("onnx,python=/absent/python", "no Python at"),
        ("onnx,python=/", "no Python at"),
        ("onnx,python=~nobody9/env", "Cannot look for"),
        ("onnx,level=max", "all or disabled or"),
        ("inductor,threads=0", "from 1 to"),
        ("inductor,freezing=1", "false or true"),
        ("openvino,device=../x", "is no OpenVINO device"),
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
    assert registry.is_users("inductor,options.cpp.cxx=/tmp/program")
    assert not registry.is_users("inductor,options.cpp.simdlen=256")
    assert not any(map(registry.is_users, ["onnx", "cuda:1", "hpu:0", "inductor,device=cuda:1"]))


def test_manifests_are_read_without_torch():
    script = (
        "import sys; from fuzzer.backends import registry as r;"
        "[r.canonical(name) for name in r.names()]; r.canonical('inductor,device=cuda');"
        "[r.configure(name, {o.name: o.values[-1]}).traits"
        " for name in r.BUILT_IN for o in r.configure(name).options];"
        "assert 'inductor' in r.defaults();"
        "assert not {'torch', 'tvm', 'onnxruntime', 'openvino', 'triton'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_script_switches_off_the_telemetry_of_the_libraries_that_it_uses():
    assert registry.telemetry_off("import torch") == {}
    assert registry.telemetry_off("torch.onnx.export(model)") == {"ORT_DISABLE_TELEMETRY": "1"}
    assert {"ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT"} < set(registry.telemetry_off())


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(registry.manifest("openvino").packages, "absent_module", "its-package")
    assert "openvino" not in registry.defaults()
    with pytest.raises(UnavailableError, match=r"pip install its-package$"):
        registry.load("openvino")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("cuda:99", "finds no cuda device|There is no cuda:99"),
        ("inductor,device=cuda:99", "finds no cuda device|There is no cuda:99"),
        ("onnx,provider=Absent", "no Absent provider|not installed"),
        ("openvino,device=ABSENT", "finds no ABSENT|not installed"),
        ("unheard:0", "plugin=MODULE"),
        ("sim,plugin=absent_module", "No module named 'absent_module'"),
    ],
)
def test_a_missing_device_says_why(spec, message):
    with pytest.raises(UnavailableError, match=message):
        registry.load(spec)


def test_a_pin_to_the_default_is_remembered():
    assert registry.pinned("inductor, freezing=false") == {"freezing"}


@pytest.mark.parametrize(
    "drawn", [{"device": "cuda"}, {"options.cpp.cxx": "sh"}, {"threads": 999}, {"cudagraphs": True}]
)
def test_a_case_can_set_only_what_a_campaign_draws(drawn):
    with pytest.raises(InputError):
        registry.configure("inductor", drawn)


def test_a_mode_and_options_are_merged():
    backend = registry.configure("inductor,mode=max-autotune", {"freezing": True})
    assert backend.settings.keys() == {"options"}
    assert {"max_autotune": True, "freezing": True}.items() <= backend.settings["options"].items()


def test_an_option_that_inductor_lacks_is_named():
    with pytest.raises(InputError, match="no_such_option"):
        registry.load("inductor,options.no_such_option=1")


@pytest.mark.parametrize("variable", ["TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE"])
def test_a_compiler_that_is_switched_off_is_unavailable(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    with pytest.raises(UnavailableError, match=variable):
        registry.load("aot-eager")
