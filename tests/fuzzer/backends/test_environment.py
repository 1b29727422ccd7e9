import _ctypes
import shutil
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import torch

from fuzzer.backends.base import Backend
from fuzzer.backends.environment import build_info, fingerprint, root
from fuzzer.jobs import Target
from fuzzer.sandbox import tasks
from fuzzer.sandbox.processes import Limits, Sandbox


def test_a_rebuild_under_one_version_string_is_a_new_version(tmp_path, monkeypatch):
    def version(folder):
        monkeypatch.syspath_prepend(folder)
        return build_info(Backend(print, name="vendor", modules=("vendor",))).version

    package = tmp_path / "here" / "vendor"
    (package / "lib").mkdir(parents=True)
    (package / "__init__.py").touch()
    library = package / "lib" / "libvendor.so.1"
    library.write_bytes(b"build 1" + bytes(1 << 20))
    first = version(package.parent)
    copy = shutil.copytree(package.parent, tmp_path / "elsewhere", copy_function=shutil.copy)
    assert version(copy) == first
    library.write_bytes(b"build 2" + bytes(1 << 20))
    assert version(package.parent) != first


def test_a_package_in_a_namespace_has_its_distributions_version(tmp_path, monkeypatch):
    for name in ("compiler", "neighbour"):
        (tmp_path / "shared_name" / name).mkdir(parents=True)
        (tmp_path / "shared_name" / name / "__init__.py").touch()
    (tmp_path / "its_compiler-3.1.dist-info").mkdir()
    (tmp_path / "its_compiler-3.1.dist-info/METADATA").write_text("Name: x\nVersion: 3.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    backend = Backend(print, name="vendor", modules=("shared_name.compiler",))
    found = build_info(backend, packages={"shared_name.compiler": "its-compiler"})
    assert found.version.startswith("shared_name.compiler 3.1 ")
    assert root("shared_name.compiler") == tmp_path / "shared_name" / "compiler"
    assert root("shared_name") == tmp_path / "shared_name"


def test_names_who_is_blamed_and_what_it_ran_on():
    found = build_info(Backend(print, name="trip", stands_in_for="other", modules=("numpy",)))
    assert found.filed_under == "other" and found.version.startswith("numpy ")
    assert found.environment["torch"] == torch.__version__ and found.environment["cpu"]


@pytest.mark.parametrize("name", ["include/kernel.h", "templates/gemm.py.jinja"])
def test_headers_and_templates_are_part_of_a_build(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir()
    path.write_text("one")
    first = fingerprint([tmp_path], [])
    path.write_text("two")
    assert fingerprint([tmp_path], []) != first


def test_a_library_loaded_from_outside_the_package_is_part_of_a_build(tmp_path):
    library = Path(shutil.copy(_ctypes.__file__, tmp_path / "libvendor.so"))
    (tmp_path / "backend.py").write_text(
        f"import ctypes\nctypes.CDLL({str(library)!r})\ndef run(model, xs): return model(*xs)"
    )

    def version():
        with closing(Sandbox(lambda: False)) as sandbox:
            task = partial(tasks.describe, Target(f"{tmp_path}/backend.py:run"))
            return sandbox.call(task, Limits(240, 4 << 30)).build.version

    first = version()
    with library.open("ab") as file:
        file.write(b"rebuilt")
    assert version() != first
