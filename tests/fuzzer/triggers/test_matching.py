from fuzzer.triggers.known import narrowest
from fuzzer.triggers.trigger import Trigger
from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.eager.trace import trace
from tests.written import Writer


def product(*, is_chain):
    w = Writer()
    sine = w.call("sin", w.input(3))
    cosine = w.call("cos", sine if is_chain else w.input(3))
    return trace(w.program(w.call("mul", sine, other=cosine)))


def trigger_of(traced):
    return Trigger.from_json(narrowest(traced, Verdict(Outcome.FAIL, Kind.VALUE)).to_json())


def test_calls_that_share_no_tensor_meet_their_own_trigger():
    apart = product(is_chain=False)
    assert trigger_of(apart).matches(apart)


def test_calls_that_shared_a_tensor_must_share_one():
    trigger = trigger_of(chain := product(is_chain=True))
    assert trigger.matches(chain)
    assert not trigger.matches(product(is_chain=False))
