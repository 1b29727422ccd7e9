import torch

from fuzzer.filing.suspects import suspect
from fuzzer.jobs import Target
from fuzzer.priority import Priority
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.eager.trace import trace
from tests.written import Writer


def worth(calls, kind):
    w = Writer()
    x = w.input(0, dtype=torch.int8)
    for _ in range(calls):
        x = w.call("neg", x)
    verdict = Verdict(Outcome.FAIL, kind)
    return suspect(trace(w.program(x)), verdict, Target("inductor"), ()).worth


def test_what_is_exotic_counts_only_against_a_single_call():
    assert worth(2, Kind.VALUE) == worth(2, Kind.ERROR) == Priority.MEDIUM.worth
    assert worth(1, Kind.ERROR) < worth(1, Kind.VALUE) < Priority.MEDIUM.worth
