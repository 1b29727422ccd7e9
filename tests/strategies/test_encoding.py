from strategies.encoding import from_json, to_json
from tests.written import Writer


def test_a_tensor_of_the_highest_rank_that_is_drawn_may_be_written_out():
    w = Writer()
    program = w.program(w.call("tensor", data=((((((1.0, 2.0),),),),),)))
    assert from_json(to_json(program)).calls == program.calls
