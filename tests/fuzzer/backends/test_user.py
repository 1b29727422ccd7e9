import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fuzzer.backends import registry
from fuzzer.backends.adapter import adapter_of
from fuzzer.backends.base import Option, Traits, UnavailableError
from fuzzer.backends.environment import build_info
from strategies.errors import InputError
from tests.written import run_once

SOURCE = """
from dataclasses import dataclass

@dataclass
class Options:
    offset: "int" = 1

def run(model, inputs, scale=1):
    return model(*inputs) * scale + Options().offset

def run_dynamic(model, input_sets, scale=1):
    return [run(model, inputs, scale) for inputs in input_sets]

def static(model, inputs):
    return model(*inputs)

if __name__ == "__main__":
    raise SystemExit("not for import")
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    path = tmp_path / "my backend.py"
    path.write_text(SOURCE)
    return path


def call(backend):
    return run_once(backend, torch.nn.Identity(), [torch.ones(())])


def test_must_preserve_only_values_unless_it_says_so(file):
    assert registry.load(f"{file}:run").traits == Traits(
        features=frozenset(), dynamic=True, reusable=False
    )
    backend = registry.load(f"{file}:run,writes_back=true,keeps_aliasing=true,scale=3")
    assert backend.traits == Traits(
        writes_back=True, keeps_aliasing=True, features=frozenset(), dynamic=True, reusable=False
    )
    assert call(backend) == 4


def test_the_manuals_example_runs_and_declines(file):
    manual = (Path(__file__).parents[3] / "docs" / "backends.md").read_text()
    file.write_text(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    backend = registry.load(f"{file}:run")
    assert run_once(backend, lambda x: x + 1, [torch.ones(1)]) == 2
    with pytest.raises(Exception, match="no sort yet") as caught:
        run_once(backend, lambda x: torch.sort(x), [torch.ones(1)])
    assert backend.refuses(caught.value)


def test_a_second_function_gives_dynamic_shapes(file):
    assert not registry.load(f"{file}:static").traits.dynamic
    backend = registry.load(f"{file}:run,scale=2")
    compiled = backend.compile(abs, [[-1], [-2]], **backend.settings)
    assert [compiled([-1]), compiled([-2])] == [3, 5]


def test_only_not_implemented_is_a_refusal(file):
    refuses = registry.load(f"{file}:run").refuses
    assert refuses(NotImplementedError()) and not refuses(RuntimeError("not implemented"))


@pytest.mark.parametrize(
    ("suffix", "message"),
    [("rum", "Did you mean run"), ("run,sclae=2", "sclae"), ("run,trains=yes", "true or false")],
)
def test_a_bad_function_or_setting_is_named(file, suffix, message):
    with pytest.raises(InputError, match=message):
        registry.load(f"{file}:{suffix}")


def test_a_file_that_failed_to_import_is_imported_again(file):
    file.write_text("import absent_module")
    with pytest.raises(UnavailableError, match="absent_module"):
        registry.load(f"{file}:run")
    file.write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    assert call(registry.load(f"{file}:run")) == 2


def test_an_entry_point_is_a_name(file, monkeypatch):
    file.rename(file.with_name("vendor_backend.py"))
    info = file.with_name("vendor-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Name: vendor\nVersion: 1.0\n")
    points = "[torchdissent.backends]\nvendor = vendor_backend:run\nonnx = vendor_backend:run\n"
    (info / "entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(file.parent)
    assert registry.names().count("onnx") == registry.names().count("vendor") == 1
    backend = registry.load("vendor,scale=2")
    assert (backend.name, call(backend)) == ("vendor,scale=2", 3)
    assert call(registry.load("vendor_backend:run")) == 2


def test_the_version_follows_the_file_and_what_it_imports_from_beside_it(file):
    sibling = file.with_name("my_kernels.py")
    sibling.write_text("")
    file.write_text(f"import my_kernels\n{SOURCE}")
    backend = registry.load(f"{file}:run")
    versions = [build_info(backend).version, build_info(backend).version]
    for changed in (file, sibling):
        changed.write_text(changed.read_text() + "# rebuilt\n")
        versions.append(build_info(backend).version)
    assert versions[0] == versions[1] and len(set(versions)) == 3


def test_its_printed_source_runs_the_file_as_it_is_now(file):
    adapter = adapter_of(registry.load(f"{file}:run"))
    file.with_name("fixed.py").write_text("OFFSET = 10")
    file.write_text("from fixed import OFFSET\n" + SOURCE.replace('"int" = 1', "int = OFFSET"))
    script = (
        f"{adapter.source}\nprint({adapter.function}(abs, [[-1]], **{adapter.settings!r})([-1]))"
    )
    assert "fuzzer" not in adapter.source
    assert subprocess.check_output([sys.executable, "-P", "-c", script], text=True) == "11\n"


def test_it_can_declare_options(file):
    file.write_text(SOURCE + "run.options = {'scale': [2, 3]}")
    assert registry.load(f"{file}:run").options == (Option("scale", (2, 3)),)
    assert call(registry.configure(f"{file}:run")) == 3
    assert call(registry.configure(f"{file}:run", {"scale": 3})) == 4
    assert call(registry.configure(f"{file}:run,scale=5", {"scale": 3})) == 6


@pytest.mark.parametrize(
    "options", ["['scale']", "{'scale': 2}", "{'scale': [None]}", "{'x': [1]}"]
)
def test_badly_declared_options_are_explained(file, options):
    file.write_text(f"{SOURCE}run.options = {options}")
    with pytest.raises(InputError, match=r"must map each keyword|Cannot call run"):
        registry.load(f"{file}:run")


def test_its_sources_are_its_file_and_what_it_can_import_from_beside_it(file):
    for path in ("my_passes.py", "my_library/add.py", "json.py", "not a module.py"):
        (file.parent / path).parent.mkdir(exist_ok=True)
        (file.parent / path).touch()
    (stage,) = registry.load(f"{file}:run").stages
    assert (stage.name, stage.sources) == ("", ("my backend.py", "my_passes.py", "my_library/"))


def test_the_sources_of_a_module_in_a_package_are_that_package(file, monkeypatch):
    (file.parent / "my_vendor" / "glue").mkdir(parents=True)
    file.rename(file.parent / "my_vendor" / "glue" / "entry.py")
    monkeypatch.syspath_prepend(file.parent)
    assert registry.load("my_vendor.glue.entry:run").stages[0].sources == ("my_vendor/",)


COMPILING = """
import torch

def run(model, inputs):
    torch.compiler.reset()
    return torch.compile(model, backend="eager")(*inputs)
"""


def test_a_compiler_that_got_no_graph_is_no_pass(tmp_path):
    def printing(x):
        for _ in range(2):
            x = x.sin()
            print(end="")
        return x

    (tmp_path / "compiling.py").write_text(COMPILING)
    backend, inputs = registry.load(f"{tmp_path}/compiling.py:run"), [torch.zeros(1)]
    assert backend.compile(lambda x: x + 1, [inputs], **backend.settings)(inputs).item() == 1
    with pytest.raises(NotImplementedError, match="compiled nothing"):
        backend.compile(printing, [inputs], **backend.settings)(inputs)
