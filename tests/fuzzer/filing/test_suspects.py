import torch

from fuzzer.filing.suspects import suspect
from fuzzer.jobs import Target
from fuzzer.priority import Priority
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.eager.trace import trace
from tests.written import Writer


def priority(calls, kind):
    w = Writer()
    x = w.input(0, dtype=torch.int8)
    for _ in range(calls):
        x = w.call("neg", x)
    queued = suspect(trace(w.program(x)), Verdict(Outcome.FAIL, kind), Target("inductor"), ())
    return Priority.from_rank(queued.priority)


def test_a_failure_of_several_calls_does_not_wait_for_the_sweep():
    assert priority(2, Kind.VALUE) is priority(2, Kind.ERROR) is Priority.MEDIUM
    assert priority(1, Kind.VALUE) is priority(1, Kind.ERROR) is Priority.LOW
