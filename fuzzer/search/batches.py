"""Collects drawn programs into a batch, which has one mode and one set of options."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from random import Random

from fuzzer.jobs import Mode
from fuzzer.search.steering import Steering
from strategies.eager.trace import Trace, try_trace
from strategies.edits.modes import with_dynamic_shapes, with_gradients
from strategies.program.model import Options, Program

CALLS = 64  # in a full batch. A compile's fixed cost is then about a quarter of Inductor's time.
_MODE_COST = 2  # of a call with gradients or dynamic shapes, where a plain one costs 1
_PATIENCE = 50  # programs in a row that may fail to suit a mode, or repeat others


@dataclass(frozen=True)
class Batch:
    traces: list[Trace]
    stage: str | None = None  # after which the backend stops
    leads: int = 0  # how many of the job's leads it has used up


@dataclass(frozen=True)
class Source:
    draw: Callable[[int], Batch]  # is given the most programs that the batch may hold
    promise: float = 1  # what it is expected to find before anything is known; 1 is average
    share: float = 0  # of the time, which it gets whatever it finds


class Batcher:
    def __init__(self, steering: Steering, random: Random) -> None:
        self._steering, self._random = steering, random
        self._seen: set[str] = set()

    def filled(
        self,
        programs: Iterator[Program],
        most: int,
        mode: Mode = Mode.PLAIN,
        options: Options = (),
        cost: float = 1,
    ) -> list[Trace]:
        """Return up to `most` programs. There are fewer the more that their options `cost`."""
        size = CALLS / cost / (1 if mode is Mode.PLAIN else _MODE_COST)
        traces: list[Trace] = []
        calls = misses = 0
        while len(traces) < most and calls < size:
            drawn = next(programs)
            program = self._in_mode(replace(drawn, options=options or drawn.options), mode)
            trace = program and try_trace(program)
            if trace and (misses > _PATIENCE or self._is_welcome(trace)):
                traces.append(trace)
                calls, misses = calls + len(trace.program.calls), 0
            elif (misses := misses + 1) > _PATIENCE:
                mode = Mode.PLAIN
        return traces

    def _in_mode(self, program: Program, mode: Mode) -> Program | None:
        if mode is Mode.DYNAMIC:
            return with_dynamic_shapes(program, self._random)
        return with_gradients(program) if mode is Mode.BACKWARD else program

    def _is_welcome(self, trace: Trace) -> bool:
        """Whether the program is new to this job, and steering has nothing against it."""
        gist = repr(replace(trace.program, outputs=()))  # A storage's repr omits its values.
        is_new = gist not in self._seen
        self._seen.add(gist)
        return is_new and self._steering.admits(trace, self._random)
