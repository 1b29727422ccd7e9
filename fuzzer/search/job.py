"""The fuzz job: pick a source, draw a batch from it, and judge the batch, until time is up."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random
from statistics import fmean

from fuzzer.jobs import Fuzz
from fuzzer.reach import union, without
from fuzzer.results import Discovery, Searched
from fuzzer.run.packing import PackRunner
from fuzzer.run.runner import Runner
from fuzzer.search.aiming import Aiming
from fuzzer.search.bandit import next_source
from fuzzer.search.batches import Batch
from fuzzer.search.sources import Sources
from fuzzer.search.steering import Steering
from fuzzer.search.triage import Triage
from fuzzer.triggers.known import decode_known
from fuzzer.yields import Yield, combined
from strategies.catalogue.declarations import catalogue, operators_with
from strategies.coverage import ANY, LACKS, Tally, add
from strategies.eager.trace import Trace
from strategies.encoding import to_json
from strategies.features import ALL_FEATURES

_AS_SHIPPED = 0.1  # the share of the backend's time without our speed-ups, which hide some bugs
_PART_AS_SHIPPED = 0.25  # of a batch
# If a call takes the backend longer than this, a false suspect costs more than a thorough oracle.
_SLOW_CALL_SECONDS = 0.015


@dataclass
class Pace:
    """The times that a worker remembers from one fuzz job on a backend to the next."""

    cost: float = 0  # the backend's seconds for one compared call, or 0 if that is not known yet
    credit: float = 0  # the seconds that runs without speed-ups have been given, and not used
    last_batch: float = 0  # the seconds of the last run with them

    def parts(self, batch: Batch) -> list[tuple[list[Trace], bool]]:
        """Divide a batch, and say which parts use the speed-ups.

        Without them a compile can take ten times as long, so only a part of a batch goes without.
        Later calls of a module go first, since they may recompile from the graph caches.
        """
        traces = batch.traces
        has_later_calls = any(each.program.has_later_calls for each in traces)
        is_due = self.credit > self.last_batch * (1 if has_later_calls else 2)
        count = math.ceil(len(traces) * _PART_AS_SHIPPED) * is_due
        return [part for part in ((traces[count:], True), (traces[:count], False)) if part[0]]

    def record(self, seconds: float, calls: int, with_speedups: bool) -> None:
        self.credit += seconds * (_AS_SHIPPED - (not with_speedups))
        if not with_speedups:
            return
        self.last_batch = seconds
        if calls > 1:
            self.cost = fmean([self.cost or seconds / calls, seconds / calls])


def search(job: Fuzz, runner: Runner, pace: Pace) -> Iterator[Searched]:
    """Yield all that the job has done, after each batch, even one that is cut short."""
    deadline, random = time.monotonic() + job.seconds, Random(job.seed)
    steering = Steering(job.coverage, decode_known(job.known), pace.cost, not runner.captures)
    aiming, reach = Aiming(job.aim, job.reaching), job.reach
    with runner.speedups(not job.as_shipped):
        sources = Sources(job, runner, steering, aiming, random)
        probes = runner.probes(job.aim.files)
    # Rows of zeros tell the page, which has no catalogue, what is untried.
    rows = {(op, ANY) for op in operators_with(ALL_FEATURES)}
    rows |= {
        (op, f"{LACKS}{catalogue()[op].feature}") for op, _ in rows if op not in sources.operators
    }
    untried = dict.fromkeys(rows - job.coverage.keys(), Tally())
    done, hints = Searched(coverage=untried), Counter(job.hints)
    while (left := job.cases - done.verdicts.total()) > 0:
        started, available = time.monotonic(), sources.available()
        name = next_source(available, combined(job.yields, done.yields))
        batch = available[name].draw(left)
        packs = PackRunner(runner, pace.cost < _SLOW_CALL_SECONDS, batch.stage, probes)
        triage = Triage(packs, steering, hints, random)
        try:
            for traces, with_speedups in pace.parts(batch):
                seconds, calls = runner.seconds, triage.found.operators
                with runner.speedups(with_speedups and not job.as_shipped):
                    triage.run(traces)
                pace.record(runner.seconds - seconds, triage.found.operators - calls, with_speedups)
            with runner.speedups(not job.as_shipped):
                aiming.learn(packs, triage.found, is_aimed=name == "focus")
            add(triage.found.coverage, sources.sweep.commit())
        finally:
            found = triage.found
            found.suspects = [replace(each, source=name) for each in found.suspects]
            counts = found.verdicts.total(), len(found.suspects)
            found.yields = {name: Yield(time.monotonic() - started, *counts, gain=triage.gain)}
            found.sweep, found.leads = sources.sweep.progress, batch.leads
            aiming.count(packs, found)
            for programs, reached in packs.reached:
                if new := without(reached, reach):
                    reach = union([reach, new])
                    found.discoveries.append(Discovery(tuple(map(to_json, programs)), new))
            yield (done := done.plus(found))
        if time.monotonic() >= deadline and done.verdicts:
            return
