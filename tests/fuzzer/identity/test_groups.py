from tests.fuzzer.filing.filing import runner_of, shrink
from tests.written import Writer


def in_place(op):
    w = Writer()
    return w.program(w.call(op, w.input(3), f"Tensor.{op}_", other=w.input(3)))


def test_comparisons_that_fail_alike_in_place_are_one_failure():
    with runner_of("uncast_writes") as runner:
        first = shrink(runner, in_place("ge")).ending.finding
        assert first.title == "any comparison in place: wrong dtype"
        assert shrink(runner, in_place("logical_or"), [first]).ending.failure == 1
