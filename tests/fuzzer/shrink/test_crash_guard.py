import ctypes
from contextlib import closing
from functools import partial
from operator import call

from fuzzer.shrink.crash_guard import CrashGuard


def test_what_would_kill_the_worker_or_gives_nothing_is_left_out():
    dies, gives_nothing, raises = partial(ctypes.string_at, 0), type(None), partial(int, "x")
    with closing(CrashGuard()) as guard:
        changes = [dies, list, gives_nothing, dies, dies, raises, dict]
        assert guard.kept(changes, call) == [list, raises, dict]
        assert guard.kept([list, dies], call) == [list]
