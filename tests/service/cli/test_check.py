import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

BACKEND = """
import pathlib, torch

def run(model, inputs):
    print("noise from the backend")
    outputs = model(*inputs)
    match getattr(model, "bug", None):
        case "wrong":
            return outputs + torch.tensor([0, 0, 0.01])
        case "refused":
            raise NotImplementedError("not yet\\n\\nTry the other exporter.")
        case "error":
            raise ValueError("[bold]\\x1b[2Jbroken")
        case "flaky":
            with pathlib.Path("count").open("a") as count:
                count.write("1")
                return outputs + count.tell() % 2
    return outputs
"""

MODEL = """\
import torch

class Model(torch.nn.Module):
    bug = {!r}

    def forward(self, x):
        print("noise from the model")
        return x * 2

def get_inputs():
    return [torch.tensor([1.0, 2.0, 3.0])]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check")
    (folder / "mine.py").write_text(BACKEND)
    (folder / "fuzzer.py").write_text("raise SystemExit('a file of the user was imported')")
    for bug in ("right", "wrong", "refused", "error", "flaky"):
        (folder / f"{bug}.py").write_text(MODEL.format(bug))
    (folder / "saved.py").write_text(MODEL.format("é"), encoding="utf-8-sig", newline="\r\n")
    (folder / "wide.py").write_text(MODEL.format(""), encoding="utf-16")
    (folder / "empty.py").write_text("")
    (folder / "eager.py").write_text(MODEL.format("").replace("x * 2", "x[7]"))
    return folder


@pytest.fixture(scope="module")
def check(folder):
    def check(arguments, backend="mine.py:run"):
        command = [Path(sys.executable).with_name("dissent"), "check", "-b", backend]
        return subprocess.run(
            command + arguments.split(), cwd=folder, capture_output=True, text=True
        )

    return check


def lines(done):
    return {line["file"]: line for line in map(json.loads, done.stdout.splitlines())}


def test_json_has_a_line_for_each_file_and_nothing_else(check, folder):
    done = check("right.py saved.py wrong.py refused.py error.py flaky.py --json --junit a/b.xml")
    assert {file: (v["verdict"], v["kind"], v["rate"]) for file, v in lines(done).items()} == {
        "right.py": ("pass", None, None),
        "saved.py": ("pass", None, None),
        "wrong.py": ("fail", "value", 1),
        "refused.py": ("unsupported", None, None),
        "error.py": ("fail", "error", 1),
        "flaky.py": ("fail", "value", 0.5),
    }
    assert lines(done)["right.py"]["backend"] == "mine.py:run"
    assert done.returncode == 1
    (output,) = lines(done)["wrong.py"]["outputs"]
    assert (output["name"], output["elements"], output["compared"]) == ("output 0", 3, 3)
    assert output["max_abs_error"] == pytest.approx(0.01, rel=1e-3)
    assert output["max_rel_error"] == pytest.approx(0.01 / 6, rel=1e-3)

    suite = ElementTree.parse(folder / "a" / "b.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["6", "3", "1"]
    assert r"\x1b[2Jbroken" in suite.find("testcase[@name='error.py']/failure").get("message")


def test_a_failure_explains_itself(check):
    done = check("wrong.py error.py flaky.py")
    rows = [line.split() for line in done.stdout.splitlines()]
    assert rows[0] == ["wrong.py:", "fail", "(value)"]
    assert next(row[:3] for row in rows if row[-1:] == ["wrong"]) == ["[2]", "6.0", "6.01"]
    assert r"error.py: fail (error): ValueError: [bold]\x1b[2Jbroken" in done.stdout
    assert "intermittent: 50%" in done.stdout


def test_a_wider_tolerance_passes(check):
    done = check("wrong.py --rtol 1e-2")
    heading, _, errors = (line.split() for line in done.stdout.splitlines())
    assert (done.returncode, heading) == (0, ["wrong.py:", "pass"])
    assert errors == ["output", "0", "3", "of", "3", "0.01", "0.00167"]
    assert "noise from the model" in done.stderr


def test_a_refusal_cannot_be_judged(check):
    done = check("right.py refused.py")
    assert done.returncode == 125
    assert "| Try the other exporter." in done.stdout


def test_an_unavailable_backend_cannot_be_judged(check):
    done = check("right.py wrong.py --json", backend="cuda:99")
    assert done.returncode == 125
    assert [line["verdict"] for line in lines(done).values()] == [None, None]
    assert done.stderr.count("error: ") == 1


def test_each_bad_file_gets_one_line_that_names_the_cause(check):
    causes = {
        "absent.py": "No such file",
        ".": "Is a directory",
        "wide.py": "UTF-8",
        "empty.py": "defines no `Model`",
        "eager.py": "fails in eager: IndexError",
    }
    done = check(f"{' '.join(causes)} --json")
    assert done.returncode == 2
    for file, cause in causes.items():
        assert cause in lines(done)[file]["error"]
    assert "Traceback" not in done.stderr


def test_an_unknown_backend_is_bad_usage(check):
    done = check("right.py", backend="onxx")
    assert done.returncode == 2
    assert done.stderr.startswith("error: Unknown backend 'onxx'. Did you mean onnx")


@pytest.mark.parametrize(
    ("arguments", "backend", "cause"),
    [
        ("right.py --time 1m", "onnx", "--time limits --shrink"),
        ("right.py --threads 2", "onnx,threads=4", "contradicts"),
        ("right.py --junit .", "onnx", "Cannot write ."),
    ],
)
def test_bad_options_are_refused_before_anything_runs(check, arguments, backend, cause):
    done = check(arguments, backend)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
