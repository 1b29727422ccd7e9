"""The programs of one fuzz job, in batches that suit one compile."""

from collections.abc import Iterator
from random import Random

from fuzzer.backend import Traits
from fuzzer.jobs import Fuzz
from fuzzer.steering import Steering
from fuzzer.trials import is_packable
from strategies.facts import NO_INPUTS, RETURNS_INPUT, whole_facts
from strategies.modes import with_dynamic_shapes, with_gradients
from strategies.program import Program
from strategies.programs import Leaning, programs
from strategies.sampling import stream
from strategies.trace import Trace, traced

# By the number of calls. One call finds most bugs of translators, and tells at once which it is.
_SIZES = {(1, 1): 0.55, (2, 4): 0.36, (5, 10): 0.085, (0, 0): 0.005}
_MOST_CALLS = 80  # in a pack
_MOST_RISK = 1.0  # programs in a pack that are expected to spoil it
_ALONE = 0.1  # the share of compiles that get one program
_MODE = 0.15  # the share of packs with gradients, and with dynamic shapes, where on offer
_PATIENCE = 50  # programs in a row that may fail to suit a mode, or repeat others


class Supply:
    def __init__(self, job: Fuzz, steering: Steering, traits: Traits, dynamic: bool) -> None:
        self._random, self._steering = Random(job.seed), steering
        leaning = Leaning(steering.weights(), steering.welcome, traits.formats)
        self._streams = [
            stream(programs(job.ops, job.dtypes, size, leaning), self._random.getrandbits(64))
            for size in _SIZES
        ]
        self._modes = [self._plain, with_gradients, self._dynamic]
        self._shares = [1 - 2 * _MODE, _MODE * traits.trains, _MODE * dynamic]
        self._seen: set[str] = set()

    def batch(self, most: int) -> list[Trace]:
        """At least one program and at most `most`, of one mode."""
        drawn = self._programs()
        if self._random.random() < _ALONE:
            # A pack hides what is special about these, so they are the first to run alone.
            some = [trace for _, trace in zip(range(8), drawn, strict=False)]
            return [
                max(some, key=lambda t: len(whole_facts(t.program) & {NO_INPUTS, RETURNS_INPUT}))
            ]
        batch, calls, risk = [], 0, 0.0
        for trace in drawn:
            batch.append(trace)
            calls += len(trace.program.calls)
            risk += self._steering.risk(trace) if is_packable(trace.program) else 0
            if len(batch) >= most or calls >= _MOST_CALLS or risk >= _MOST_RISK:
                break
        return batch

    def _programs(self) -> Iterator[Trace]:
        (mode,) = self._random.choices(self._modes, self._shares)
        misses = 0
        while True:
            (source,) = self._random.choices(self._streams, list(_SIZES.values()))
            program = mode(next(source))
            trace = program and traced(program)
            if trace and (misses > _PATIENCE or self._is_welcome(trace)):
                misses = 0
                yield trace
            elif (misses := misses + 1) > _PATIENCE:
                mode = self._plain

    def _is_welcome(self, trace: Trace) -> bool:
        program = trace.program
        gist = repr((program.leaves, program.calls))  # all but the values
        is_new = gist not in self._seen
        self._seen.add(gist)
        return is_new and self._steering.admits(trace, self._random)

    @staticmethod
    def _plain(program: Program) -> Program | None:
        return program

    def _dynamic(self, program: Program) -> Program | None:
        return with_dynamic_shapes(program, self._random)
