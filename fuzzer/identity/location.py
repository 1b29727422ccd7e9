"""Names the backend's functions that are most likely at fault.

Most of a backend is Python, so we watch it run. Code that a failing program reaches, and that
few other programs do, is the code that handles what is special about it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from fuzzer.identity.baseline import Baseline
from fuzzer.tracing import Execution, Function
from fuzzer.verdict import Frame

MAX_FRAMES = 3


@dataclass(frozen=True)
class Location:
    frames: tuple[Frame, ...] = ()  # the likeliest first
    code: tuple[str, ...] = ()  # as in `Origin`
    is_proven: bool = False  # likewise


def of_error(frames: tuple[Frame, ...], sources: tuple[str, ...]) -> Location | None:
    """Locate an error or a crash that passed through the blamed stage's own code."""
    own = [frame for frame in frames if frame.file.startswith(sources)]
    if not own:
        return None
    # The deepest frame of all is where it was detected, often in native code or in a library.
    shown: dict[str, Frame] = {}
    for frame in (own[0], frames[0], *own[1:]):
        shown.setdefault(frame.function, frame)
    return Location(tuple(shown.values())[:MAX_FRAMES], (f"{own[0].file}:{own[0].function}",))


def of_rewrites(needed: Sequence[Frame]) -> Location:
    """Locate a failure by the rewrites without each of which it passes, given in their order.

    An earlier rewrite often only prepares the graph for a later one, so the last comes first.
    """
    code = sorted(f"{frame.file}:{frame.function}" for frame in needed)
    return Location(tuple(reversed(needed))[:MAX_FRAMES], tuple(code), is_proven=True)


def of_execution(failing: Execution, baseline: Baseline, passing: Execution | None) -> Location:
    """Locate a failure by what ran. `passing` is the run of a similar program that passes."""
    handlers = _handlers(failing, baseline)

    def new_lines(function: Function) -> list[int]:
        return [line for line in failing[function].lines if line not in baseline.lines[function]]

    def decisive_lines(function: Function) -> list[int]:
        if passing is None:
            return []
        also_passing = passing[function].lines if function in passing else {}
        return [line for line in new_lines(function) if line not in also_passing]

    def is_particular(function: Function) -> bool:
        is_handling = not {function, *failing[function].callers}.isdisjoint(handlers)
        return is_handling and baseline.counts[function] < baseline.size

    def suspicion(function: Function) -> tuple[object, ...]:
        return (
            is_particular(function),
            bool(decisive_lines(function)),
            function in handlers,
            len(new_lines(function)),
        )

    unusual = [f for f in failing if new_lines(f) or f in handlers]
    suspects = [f for f in unusual if is_particular(f) or decisive_lines(f)] or unusual
    frames = (
        Frame(f.file, (decisive_lines(f) or list(failing[f].lines))[0], f.name)
        for f in sorted(suspects, key=suspicion, reverse=True)[:MAX_FRAMES]
    )
    code = tuple(f"{f.file}:{f.name}" for f in handlers) if len(handlers) == 1 else ()
    return Location(tuple(frames), code)


def explains(inner: Execution, outer: Execution, baseline: Baseline) -> bool:
    """Whether the outer program ran all the lines that are particular to the inner one."""
    lines = [
        (function, line)
        for function, activity in inner.items()
        for line in activity.lines
        if line not in baseline.lines[function]
    ]
    return bool(lines) and all(f in outer and line in outer[f].lines for f, line in lines)


def _handlers(execution: Execution, baseline: Baseline) -> list[Function]:
    """Return the outermost of the functions that the fewest programs of the baseline reach.

    In an importer, these are the converters of the program's operators.
    """

    def is_rare(function: Function) -> bool:
        return baseline.counts[function] < baseline.size

    outermost = [
        function
        for function, activity in execution.items()
        if is_rare(function) and not any(is_rare(c) for c in activity.callers if c != function)
    ]
    fewest = min((baseline.counts[function] for function in outermost), default=0)
    return [function for function in outermost if baseline.counts[function] == fewest]
