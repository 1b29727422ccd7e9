import shutil

import torch

from fuzzer.backends.base import Backend, Traits
from fuzzer.backends.environment import build_info


def test_a_rebuild_under_one_version_string_is_a_new_version(tmp_path, monkeypatch):
    def version(folder):
        monkeypatch.syspath_prepend(folder)
        return build_info(Backend("vendor", print, modules=("vendor",))).version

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


def test_names_who_is_blamed_and_what_it_ran_on():
    found = build_info(
        Backend("trip", print, traits=Traits(confirmed_on="other"), modules=("numpy",))
    )
    assert found.filed_under == "other" and found.version.startswith("numpy ")
    assert found.environment["torch"] == torch.__version__ and found.environment["cpu"]
