import ctypes

from fuzzer.shrink.screen import screened
from tests.written import Writer


def test_what_would_kill_the_worker_or_gives_nothing_is_left_out():
    def apply(change):
        if change == "dies":
            ctypes.string_at(0)
        if change == "raises":
            raise ValueError(change)
        return None if change == "invalid" else change

    w = Writer()
    program = w.program(w.call("cumsum", w.input(2), dim=0))
    changes = ["dies", "first", "invalid", "dies", "dies", "raises", "last"]
    assert screened(changes, apply, program) == ["first", "raises", "last"]
