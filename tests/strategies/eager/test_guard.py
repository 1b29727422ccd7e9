import ctypes
import time
from functools import partial
from operator import call

import pytest

from strategies.eager.guard import guarded


def test_what_would_kill_the_worker_or_gives_nothing_is_left_out():
    dies, gives_nothing = partial(ctypes.string_at, 0), type(None)
    assert list(guarded(call, [dies, list, gives_nothing, dies, dies, dict])) == [
        (list, []),
        (dict, {}),
    ]
    assert list(guarded(call, [list, dies])) == [(list, [])]


def test_a_bug_of_our_own_is_raised_in_the_worker():
    with pytest.raises(ValueError, match="invalid literal"):
        list(guarded(int, ["x"]))


def test_what_hangs_is_left_out(monkeypatch):
    monkeypatch.setattr("strategies.eager.guard._SECONDS", 1)
    assert list(guarded(call, [partial(time.sleep, 60), list])) == [(list, [])]
