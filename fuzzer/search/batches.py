"""The programs of one fuzz job, in batches that suit a few compiles.

Batches take turns at two things. Single calls explore: they go for what is untried, and whatever
spoils their pack is plain to see. Longer programs combine calls that are likely to run, so their
packs can be large.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from random import Random

from fuzzer.backends.base import Traits, UnavailableError
from fuzzer.jobs import Fuzz, Mode
from fuzzer.search.steering import Steering
from strategies.eager.facts import Fact, Property
from strategies.eager.inspection import program_facts
from strategies.eager.trace import Trace, try_trace
from strategies.generate.sampling import stream
from strategies.generate.strategy import Bias, programs
from strategies.program.model import Program
from strategies.program.modes import with_dynamic_shapes, with_gradients

# Shares, by the least and the most calls.
_SINGLE = {(1, 1): 0.995, (0, 0): 0.005}
_LONGER = {(2, 4): 0.85, (5, 10): 0.15}
_MIN_CALLS, _MAX_CALLS = 48, 80  # in a batch; between them, what a job has time for
_FIRST_CALLS = 16  # before the cost is known
_MODE_COST = 2  # is a call with gradients or dynamic shapes
_ALONE = 0.1  # the share of batches that are one program
_PATIENCE = 50  # programs in a row that may fail to suit a mode, or repeat others


@dataclass
class _Source:
    streams: list[Iterator[Program]]
    shares: list[float]
    seconds: float = 0.0  # that its batches took


class BatchSource:
    def __init__(
        self, job: Fuzz, steering: Steering, traits: Traits, dynamic: bool, cost: float
    ) -> None:
        self._random, self._steering = Random(job.seed), steering

        def source(sizes: dict[tuple[int, int], float], bias: Bias) -> _Source:
            strategies = (programs(job.ops, job.dtypes, size, bias) for size in sizes)
            streams = [stream(each, self._random.getrandbits(64)) for each in strategies]
            return _Source(streams, list(sizes.values()))

        self._single = source(_SINGLE, Bias(steering.untried(), steering.curious, traits.formats))
        writes = 5 if traits.writes_back else 1.5
        self._longer = source(
            _LONGER, Bias(steering.proven(), steering.cautious, traits.formats, writes)
        )
        # Like longer programs, these pay once plain calls have stopped failing.
        special = max(0.04, steering.share_of_longer() / 3)
        shares = {
            Mode.PLAIN: 1,
            Mode.BACKWARD: special * traits.trains,
            Mode.DYNAMIC: special * dynamic,
        }
        self._modes = {mode: shares[mode] for mode in job.modes if shares[mode]}
        if not self._modes:
            raise UnavailableError(f"It has no {' or '.join(job.modes)} mode.")
        self._seen: set[str] = set()
        self._seconds, self._cost = job.seconds, cost

    def batches(self, left: Callable[[], int]) -> Iterator[list[Trace]]:
        """Each has programs of one mode, and no more than are left to draw."""
        while (most := left()) > 0:
            spent = self._single.seconds + self._longer.seconds
            so_far = self._longer.seconds / spent if spent else self._random.random()
            source = self._longer if so_far < self._steering.share_of_longer() else self._single
            start = time.monotonic()
            (mode,) = self._random.choices(list(self._modes), list(self._modes.values()))
            yield (batch := self._batch(self._programs(source, mode), most, mode))
            source.seconds += (took := time.monotonic() - start)
            if len(batch) > 1:
                self._cost = took / max(1, sum(len(trace.program.calls) for trace in batch))

    def _batch(self, drawn: Iterator[Trace], most: int, mode: Mode) -> list[Trace]:
        if self._random.random() < _ALONE:
            # A pack hides what is special about these, so they are the first to run alone.
            special = {Fact(Property.NO_INPUTS), Fact(Property.RETURNS_INPUT)}
            return [max(islice(drawn, 8), key=lambda t: len(program_facts(t.program) & special))]
        affordable = self._seconds / self._cost if self._cost else 0
        full = min(_MAX_CALLS, max(_MIN_CALLS, affordable)) if self._cost else _FIRST_CALLS
        full /= 1 if mode is Mode.PLAIN else _MODE_COST
        batch, calls = [], 0
        for trace in drawn:
            batch.append(trace)
            calls += len(trace.program.calls)
            if len(batch) >= most or calls >= full:
                break
        return batch

    def _programs(self, source: _Source, mode: Mode) -> Iterator[Trace]:
        misses = 0
        while True:
            (drawn,) = self._random.choices(source.streams, source.shares)
            program = self._in_mode(next(drawn), mode)
            trace = program and try_trace(program)
            if trace and (misses > _PATIENCE or self._is_welcome(trace)):
                misses = 0
                yield trace
            elif (misses := misses + 1) > _PATIENCE:
                mode = Mode.PLAIN

    def _in_mode(self, program: Program, mode: Mode) -> Program | None:
        if mode is Mode.DYNAMIC:
            return with_dynamic_shapes(program, self._random)
        return with_gradients(program) if mode is Mode.BACKWARD else program

    def _is_welcome(self, trace: Trace) -> bool:
        gist = repr((trace.program.leaves, trace.program.calls))  # all but the values
        is_new = gist not in self._seen
        self._seen.add(gist)
        return is_new and self._steering.admits(trace, self._random)
