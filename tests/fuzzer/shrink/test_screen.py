import ctypes

from fuzzer.shrink.screen import screened


def test_what_would_kill_the_worker_or_gives_nothing_is_left_out():
    def apply(change):
        if change == "dies":
            ctypes.string_at(0)
        if change == "raises":
            raise ValueError(change)
        return None if change == "invalid" else change

    changes = ["dies", "first", "invalid", "dies", "dies", "raises", "last"]
    assert screened(changes, apply) == ["first", "raises", "last"]
