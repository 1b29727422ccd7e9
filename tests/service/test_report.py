from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from fuzzer.backends import dynamo
from fuzzer.verdict import Kind, Outcome, Verdict
from service.report import ABLATION, draft
from service.store import queries
from service.store.database import writing
from service.store.detail import detail
from service.store.ledger import record

pytestmark = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


@pytest.fixture
def report(engine, finding):
    def make(op="abs", **changes):
        with writing(engine) as session:
            failure = queries.failure(session, record(session, finding(op, **changes))[0])
            return draft(detail(session, failure), failure.evidence)

    return make


def test_it_holds_what_maintainers_ask_for(report, finding):
    wrong = finding().verdict.differences[0]
    verdict = replace(finding().verdict, differences=(replace(wrong, elements=wrong.elements * 2),))
    text = report(backend="inductor", stage="aot", verdict=verdict)
    assert "```python\nprint('abs')\n```" in text
    assert 'It fails with `backend="aot_eager"`, and passes with `eager`.' in text
    assert "torch: 2.13.0" in text
    assert ["[0]", "1.0", "-1.0", "1e-06", "wrong"] in map(str.split, text.splitlines())


def test_it_shows_the_short_reproducer_under_the_backends_own_name(report):
    text = report(backend="tvm-export", short="short()\n", locations=("tvm/a.py:1 _abs",))
    assert text.startswith("# [`from_exported_program`] abs: wrong values\n")
    assert "```python\nshort()\n```" in text and "print('abs')" not in text
    assert "- `tvm/a.py:1 _abs`" in text
    assert "topic: fuzzer" not in text


def test_a_bug_in_another_projects_stage_is_addressed_to_that_project(report):
    traced = report(backend="openvino", stage="tracer")
    assert traced.startswith("# [`torch.jit.trace`]") and "File it with PyTorch" in traced
    runtime = report(backend="onnx", stage="runtime")
    assert runtime.startswith("# [`onnxruntime`]") and "topic: fuzzer" not in runtime


def test_it_lists_only_the_conditions_that_the_title_lacks(report):
    assert "needs" not in report()
    assert "\n- neg: zeros; in int8\n" in report("neg", needs=("neg: zeros; in int8",))


def test_pytorch_gets_what_its_template_asks_for(report):
    text = report(backend="export", short="assert_close(a, b)", system="OS: Debian")
    assert all(part in text for part in ("OS: Debian", "topic: fuzzer", "default tolerances."))


def test_the_ablation_names_the_stages_of_torch_compile(report):
    stages = {stage.name: backend for backend, stage in dynamo.STAGES.items()}
    assert stages | {dynamo.INDUCTOR.name: "inductor"} == ABLATION
    assert '`backend="eager"`.' in report(backend="inductor", stage="dynamo")
    text = report("neg", backend="inductor", stage=dynamo.PASSES.name)
    assert '`backend="inductor"`, and passes with' in text and "Inductor's FX passes" in text


def test_the_log_keeps_the_backends_words_but_no_folder_or_frame_of_ours(report):
    log = """Traceback (most recent call last):
  File "/home/me/torchdissent/fuzzer/observation/observe.py", line 9, in observe
    return run(model, inputs)
  File "/home/me/.venv/lib/python3.11/site-packages/tvm/relax/op.py", line 3, in take
    raise KeyError
[12:00:00] /home/me/tvm/src/take.cc:7: Warning: index 5 is out of bounds
"""
    text = report(verdict=Verdict(Outcome.FAIL, Kind.ERROR, "KeyError", log=log))
    assert 'File "tvm/relax/op.py", line 3' in text and "take.cc:7: Warning: index 5" in text
    assert not any(part in text for part in ("/home", "observ", "run(model"))


def test_it_says_what_must_be_done_before_filing(report):
    rough = report("neg", backend="inductor", script="pass\n" * 120, minimized=False, rate=0.4)
    ready = report(backend="inductor", stage="inductor")
    for warning in ("120 lines", "did not shrink", "40% of runs", "Name the first"):
        assert warning in rough
        assert warning not in ready


def test_text_from_a_backend_stays_text(report):
    text = "` @owned <b>owned</b> --> [owned](http://a.test)\n\n```\n# owned\n````\n~~~ `"
    verdict = Verdict(Outcome.FAIL, Kind.ERROR, text, log=text)
    fields = dict.fromkeys(("backend", "title", "script", "stage"), text)
    markdown = report(verdict=verdict, needs=(text,), environment={text: text}, **fields)
    blocks = MarkdownIt().parse(markdown)
    tokens = [token for block in blocks for token in block.children or [block]]
    assert {token.type for token in tokens if "owned" in token.content} == {"code_inline", "fence"}
    assert f"{text}\n" in [token.content for token in tokens if token.info == "python"]


@pytest.mark.parametrize(("error", "printed"), [(1e-7, "True\n"), (0.1, "False\n")])
def test_the_float64_baseline_tells_a_bug_from_rounding(
    report, monkeypatch, capsys, error, printed
):
    import torch

    source = "def Model(): return torch.nn.Linear(3, 2)\ndef get_inputs(): return [torch.randn(3)]"
    blocks = MarkdownIt().parse(report(backend="inductor", source=source))
    _, baseline = (block.content for block in blocks if block.info == "python")
    monkeypatch.setattr(torch, "compile", lambda model, **_: lambda x: model(x) + error)
    exec(baseline, {"torch": torch})
    assert capsys.readouterr().out == printed
    assert "baseline" not in report(backend="onnx")
    assert "baseline" not in report("neg", backend="inductor", case='{"options": {"a": true}}')
