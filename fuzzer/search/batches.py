"""Draws the programs of one fuzz job, in batches that take a few compiles each.

There are four kinds of batch, and each gets a share of the time:

- Single calls explore what is untried, first by the sweep and then by sampling. If one of them
  raises, it is easy to tell which.
- Longer programs combine calls that are likely to run, so their packs can be large.
- Programs with features use the wider forms that the backend supports, a few in each batch.
- If the backend has a quick early stage, programs of the last two kinds also stop after it.

Two more kinds come on request: variations of the calls of a user's model, and invalid calls.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from random import Random
from statistics import fmean

from fuzzer.backends.base import Stage, UnavailableError
from fuzzer.jobs import Fuzz, Mode
from fuzzer.like.uses import programs_of
from fuzzer.like.variations import variations
from fuzzer.run.runner import Runner
from fuzzer.search.options import draw_options
from fuzzer.search.steering import Steering
from fuzzer.search.sweep import Sweep
from fuzzer.search.themes import draw_theme, mode_shares, offered_features
from fuzzer.shrink.crash_guard import guarded
from strategies.eager.facts import Fact, Property
from strategies.eager.inspection import program_facts
from strategies.eager.trace import Trace, try_trace
from strategies.features import NO_FEATURES, Feature, Features
from strategies.generate.invalid import as_invalid, spoiled
from strategies.generate.sampling import ExhaustedError, stream
from strategies.generate.strategy import Bias, programs
from strategies.program.model import Program
from strategies.program.modes import with_dynamic_shapes, with_gradients

# The share of programs of each length, by the fewest and the most calls.
_SINGLE = {(1, 1): 0.995, (0, 0): 0.005}
_LONGER = {(2, 4): 0.8, (5, 10): 0.2}
_FEATURED = {(1, 1): 0.1, (2, 5): 0.65, (6, 10): 0.25}
_NETWORKS = {(6, 10): 0.4, (11, 24): 0.6}
_MIN_CALLS, _MAX_CALLS = 48, 80  # in a batch. Between them, it holds what a job has time for.
_FIRST_CALLS = 24  # in a batch, before the cost of a call is known
_MODE_COST = 2  # of a call with gradients or dynamic shapes, where a plain one costs 1
_ALONE = 0.1  # the share of batches that are one program
_LONGER_IN_SWEEP = 0.15  # the most time for longer programs, until the sweep is done
_EARLY_STAGE = 0.7  # the time for a quick early stage, where single calls and longer programs get 1
_EARLY_FEATURES = 0.3  # the share of its batches that have features
_EARLY_WRITES = 8  # the weight of views and writes there
# The least time for programs with features, where single calls and longer programs together get 1.
_MIN_FEATURES = 0.1
_AS_SHIPPED = 0.1  # the share of the backend's time without our speed-ups, which hide some bugs
_INVALID_CALLS = 12  # valid ones, from which a batch of invalid calls is made
_PATIENCE = 50  # programs in a row that may fail to suit a mode, or repeat others


@dataclass(frozen=True)
class Batch:
    traces: list[Trace]  # They have the same mode and the same options.
    stage: str | None = None  # after which the backend stops


@dataclass
class Pace:
    """The times that a worker remembers from one fuzz job on a backend to the next."""

    cost: float = 0  # the backend's seconds for one compared call, or 0 if that is not known yet
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # by kind
    credit: float = 0  # the seconds that runs without speed-ups have been given, and not used
    last_batch: float = 0  # its seconds

    @property
    def is_due_as_shipped(self) -> bool:
        return self.credit > self.last_batch

    def spend(self, seconds: float, with_speedups: bool) -> None:
        self.credit += seconds * (_AS_SHIPPED - (not with_speedups))
        self.last_batch = seconds

    def record(self, seconds: float, calls: int) -> None:
        if calls > 1:
            self.cost = fmean([self.cost or seconds / calls, seconds / calls])


@dataclass(frozen=True)
class _Source:
    streams: list[Iterator[Program]]
    shares: list[float]
    modes: Mapping[Mode, float]
    stage: Stage | None = None


class BatchSource:
    def __init__(
        self, job: Fuzz, runner: Runner, steering: Steering, sweep: Sweep, pace: Pace
    ) -> None:
        self._job, self._steering, self._sweep, self._pace = job, steering, sweep, pace
        self._options = runner.options if job.draws_options else ()
        self._random = Random(job.seed)
        self._seen: set[str] = set()
        traits = runner.traits
        # Like longer programs, these modes pay once plain calls have stopped failing.
        special = max(0.04, steering.share_of_longer() / 3)
        shares = {
            Mode.PLAIN: 1,
            Mode.BACKWARD: special * traits.trains,
            Mode.DYNAMIC: special * runner.dynamic,
        }
        modes = {mode: shares[mode] for mode in job.modes if shares.get(mode)}
        if not modes and Mode.INVALID not in job.modes:
            raise UnavailableError(f"It has no {' or '.join(job.modes)} mode.")
        curious = Bias(steering.untried(), steering.curious, traits.formats)
        writes = 5 if traits.writes_back else 1.5
        cautious = Bias(steering.proven(), steering.cautious, traits.formats, writes)
        self._sources = {
            "single": self._source(_SINGLE, curious, modes),
            "longer": self._source(_LONGER, cautious, modes),
        }
        self._features = offered_features(job, traits)
        self._bias, self._modes = cautious, modes
        self._early = runner.quick_stage()
        if self._early:
            source = self._source(_LONGER, replace(cautious, writes=_EARLY_WRITES), modes)
            self._sources["early"] = replace(source, stage=self._early)
        if job.like:
            self._sources["like"] = _Source(
                [variations(programs_of(job.like), self._random)], [1], modes
            )

    def batches(self, left: Callable[[], int]) -> Iterator[Batch]:
        """Yield batches until `left()`, the number of programs that may still be drawn, is zero."""
        while (most := left()) > 0:
            kind, start = self._next_kind(), time.monotonic()
            if kind == "single" and not self._sweep.progress.is_done:
                batch = Batch(self._sweep.batch(min(most, self._size))[:most])
            elif kind == "invalid":
                batch = Batch(self._invalid()[:most])
            elif kind == "early" and self._features and self._random.random() < _EARLY_FEATURES:
                batch = self._sampled(replace(self._featured(), stage=self._early), most)
            elif kind == "features":
                batch = self._sampled(self._featured(), most)
            else:
                batch = self._sampled(self._sources[kind], most)
            try:
                yield batch
            finally:  # A job's last batch counts too. On a slow backend it is the only one.
                self._pace.seconds[kind] += time.monotonic() - start

    @property
    def _size(self) -> int:
        """The number of calls in a full batch."""
        if not self._pace.cost:
            return _FIRST_CALLS
        return int(min(_MAX_CALLS, max(_MIN_CALLS, self._job.seconds / self._pace.cost)))

    def _next_kind(self) -> str:
        """Return the kind of batch that is furthest behind its share of the time."""
        job, longer = self._job, self._steering.share_of_longer()
        if not self._sweep.progress.is_done:
            longer = min(longer, _LONGER_IN_SWEEP)
        shares: dict[str, float] = {
            "like": bool(job.like and self._modes),
            "invalid": Mode.INVALID in job.modes,
        }
        if self._modes and job.features:
            shares["features"] = 1
        elif self._modes:
            is_early = not longer or self._sweep.progress.is_in_first_pass
            if is_early and not any(shares.values()):
                self._pace.seconds.clear()
                return "single"
            shares["single"], shares["longer"] = 1 - longer, longer
            shares["early"] = _EARLY_STAGE * bool(self._early)
            shares["features"] = max(_MIN_FEATURES, longer / 2) * bool(self._features)
        kinds = (kind for kind in shares if shares[kind])
        return min(kinds, key=lambda kind: self._pace.seconds[kind] / shares[kind])

    def _invalid(self) -> list[Trace]:
        """Return calls that eager rejects. Each runs alone, since it is meant to raise."""
        job, random = self._job, self._random
        bias = Bias(self._steering.proven(), self._steering.cautious, is_plain=True)
        valid = stream(programs(job.ops, job.dtypes, 1, bias), random.getrandbits(64))
        for _ in range(_PATIENCE):
            variants = [
                new for old in islice(valid, _INVALID_CALLS) for new in spoiled(old, random)
            ]
            random.shuffle(variants)
            found = {_check_made(trace): trace for _, trace in guarded(as_invalid, variants)}
            kept = [trace for trace in found.values() if self._steering.admits(trace, random)]
            if kept:
                untried = (x for x in kept if not self._steering.has_tried(*_check_made(x)))
                return list(untried) or kept
        raise ExhaustedError("No invalid call can be drawn: eager checks none of those operators.")

    def _featured(self) -> _Source:
        theme = draw_theme(self._features, self._random)
        modes = {mode: mode_shares(theme)[mode] for mode in self._modes}
        sizes = _NETWORKS if Feature.BLOCKS in theme else _FEATURED
        return self._source(sizes, self._bias, modes, theme)

    def _source(
        self,
        sizes: Mapping[tuple[int, int], float],
        bias: Bias,
        modes: Mapping[Mode, float],
        features: Features = NO_FEATURES,
    ) -> _Source:
        job = self._job
        strategies = (programs(job.ops, job.dtypes, size, bias, features) for size in sizes)
        streams = [stream(each, self._random.getrandbits(64)) for each in strategies]
        return _Source(streams, list(sizes.values()), modes)

    def _sampled(self, source: _Source, most: int) -> Batch:
        (mode,) = self._random.choices(list(source.modes), list(source.modes.values()))
        stage = source.stage.name if source.stage else None
        options, cost = draw_options(self._options, source.stage, self._steering, self._random)
        drawn = (
            replace(trace, program=replace(trace.program, options=options))
            for trace in self._programs(source, mode)
        )
        if self._random.random() < _ALONE:
            # A pack hides what is special about these, so they are the first to run alone.
            special = {Fact(Property.NO_INPUTS), Fact(Property.RETURNS_INPUT)}
            trace = max(islice(drawn, 8), key=lambda t: len(program_facts(t.program) & special))
            return Batch([trace], stage)
        size = self._size / cost / (1 if mode is Mode.PLAIN else _MODE_COST)
        traces, calls = [], 0
        for trace in drawn:
            traces.append(trace)
            calls += len(trace.program.calls)
            if len(traces) >= most or calls >= size:
                break
        return Batch(traces, stage)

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
        """Whether the program is new to this job, and steering has nothing against it."""
        gist = repr(replace(trace.program, outputs=()))  # all but the values
        is_new = gist not in self._seen
        self._seen.add(gist)
        return is_new and self._steering.admits(trace, self._random)


def _check_made(trace: Trace) -> tuple[str, Fact]:
    return trace.program.calls[0].op, Fact(Property.INVALID, value=trace.program.invalid or "")
