"""A huge result that is far off fails without most replays. One that they explain still passes."""

from dataclasses import replace

from fuzzer.backends.base import Traits
from fuzzer.oracle.reference import Reference
from fuzzer.subject import Subject
from fuzzer.verdict import Outcome

SOURCE = """
import builtins, torch

class Model(torch.nn.Module):
    def forward(self, x):
        builtins.runs.append(1)
        return {}

def get_inputs():
    return [torch.tensor([0.1])]
"""


def judged(monkeypatch, expression, error):
    """Return the outcome if each element is off by `error`, and how often the model then ran."""
    monkeypatch.setattr("builtins.runs", runs := [], raising=False)
    reference = Reference(Subject(SOURCE.format(f"({expression}).expand(1 << 22)")))
    values = reference.expected.values.items()
    wrong = {at: replace(x, array=x.array + error) for at, x in values if at.role == "output"}
    return reference.judge(replace(reference.expected, values=wrong), Traits()).outcome, len(runs)


def test_a_gross_error_needs_few_runs(monkeypatch):
    outcome, runs = judged(monkeypatch, "x.sinh()", 1)
    assert outcome is Outcome.FAIL and runs <= 6


def test_either_side_of_an_edge_is_still_allowed(monkeypatch):
    assert judged(monkeypatch, "(x * 30).floor()", -1)[0] is Outcome.PASS
