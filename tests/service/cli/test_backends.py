import json

from typer.testing import CliRunner

from fuzzer.backends import registry
from service.cli.app import app_for


def test_each_backend_is_available_or_has_a_reason(tmp_path, monkeypatch):
    metadata = tmp_path / "plugins-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plugins\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[torchdissent.backends]\nfatal = fatal:run\nlacking = lacking:run\nsound = sound:run\n"
    )
    (tmp_path / "fatal.py").write_text("import os; os.abort()")
    (tmp_path / "lacking.py").write_text("import its_compiler")
    (tmp_path / "sound.py").write_text("def run(model, inputs): return model(*inputs)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    listed = json.loads(CliRunner().invoke(app_for([]), ["backends", "--json"]).stdout)

    assert [row["name"] for row in listed] == registry.names()
    reasons = {row["name"]: row["reason"] for row in listed if not row["available"]}
    assert all(reasons.values())
    assert not reasons.keys() & {"inductor", "lazy", "sound"}
    assert "SIGABRT" in reasons["fatal"]
    assert "its_compiler" in reasons["lacking"]


def test_the_table_says_what_to_install(monkeypatch):
    found = {"lazy": None, "tvm-fx": "pip install [tvm]"}
    monkeypatch.setattr("service.cli.backends.obstacles", lambda: found)
    rows = [
        line.split() for line in CliRunner().invoke(app_for([]), ["backends"]).stdout.splitlines()
    ]
    assert rows[1:3] == [["lazy", "yes"], ["tvm-fx", "no", "pip", "install", "[tvm]"]]
