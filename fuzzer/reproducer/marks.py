"""Picks the words by which a script tells the recorded error from any other."""

import re
from itertools import accumulate, groupby, takewhile

from fuzzer.verdict import Kind, Verdict

_LONGEST_PHRASE = 72  # characters


def marks_of(verdict: Verdict) -> tuple[str, ...] | None:
    """Return what a traceback must hold to be this failure, or None if no exception is.

    Those are the type of the error and a phrase of its message. The phrase has no number or path,
    since those change from one build to the next. If there is none, the raising function serves.
    """
    if verdict.kind is not Kind.ERROR or verdict.site == "missing kernel":
        return None
    name, _, message = verdict.explanation.partition(": ")
    named = [frame for frame in verdict.frames if frame.function]
    function = "".join(f"in {frame.function.rpartition('.')[2]}" for frame in named[:1])
    return tuple(filter(None, [name, _phrase(message) or function]))


def _phrase(message: str) -> str:
    runs = groupby(message.split(), lambda word: not re.search(r"[\d/…\\]|[^ -~]", word))
    words = max((list(run) for is_stable, run in runs if is_stable), key=len, default=[])
    phrases = accumulate(words, lambda phrase, word: f"{phrase} {word}")
    return max(takewhile(lambda phrase: len(phrase) <= _LONGEST_PHRASE, phrases), default="")
