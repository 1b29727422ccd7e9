import os

import pytest

from fuzzer.sandbox.scratch import Scratch

HEADER = b"precompiled" * 100_000


@pytest.fixture
def new(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def new(build=None):
        scratch = Scratch()
        scratch.path.mkdir()
        if build:
            (scratch.path / "headers").mkdir()
            (scratch.path / "headers" / "prefix.gch").write_bytes(HEADER)
            scratch.keep()
            scratch.save(build)
        return scratch

    return new


def files(scratch):
    return sorted(str(path.relative_to(scratch.path)) for path in scratch.path.rglob("*"))


def restored(new, build):
    scratch = new()
    scratch.restore(build)
    return scratch


def test_a_sweep_leaves_only_the_set_up_and_follows_no_link(new, tmp_path):
    scratch, outside = new("1"), tmp_path / "outside"
    (outside / "precious").mkdir(parents=True)
    (scratch.path / "headers" / "kernel.so").write_bytes(b"x" * 5000)
    (scratch.path / "deep" / "deeper").mkdir(parents=True)
    (scratch.path / "link").symlink_to(outside)
    assert scratch.growth() >= 5000
    scratch.sweep()
    assert files(scratch) == ["headers", "headers/prefix.gch"]
    assert (outside / "precious").exists()


def test_the_set_up_is_served_to_the_same_build_only(new):
    new("1")
    assert (restored(new, "1").path / "headers" / "prefix.gch").read_bytes() == HEADER
    assert files(restored(new, "2")) == []


def test_one_sandbox_cannot_spoil_the_set_up_of_another(new):
    new("1")
    (restored(new, "1").path / "headers" / "prefix.gch").write_bytes(b"half")
    assert (restored(new, "1").path / "headers" / "prefix.gch").read_bytes() == HEADER


def test_only_the_builds_used_last_are_kept(new, tmp_path, monkeypatch):
    monkeypatch.setattr("fuzzer.sandbox.scratch._SNAPSHOTS_KEPT", 3)
    for build in "1234":
        for snapshot in tmp_path.glob("cache/*/*/*"):
            os.utime(snapshot, (0, snapshot.stat().st_mtime - 10))
        restored(new, "1")
        new(build)
    assert [build for build in "1234" if files(restored(new, build))] == ["1", "3", "4"]


def test_a_cache_that_cannot_be_written_does_no_harm(new, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert files(new("1")) == ["headers", "headers/prefix.gch"]
    assert files(restored(new, "1")) == []


def test_a_later_set_up_is_saved_without_the_earlier_one(new):
    scratch = new("1")
    scratch.restore("1 with an option")
    (scratch.path / "option.gch").write_bytes(HEADER)
    scratch.keep()
    scratch.save("1 with an option")
    assert files(restored(new, "1 with an option")) == ["headers", "option.gch"]
