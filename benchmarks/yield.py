"""Measures the search apart from the filing: which causes it meets, and after how much CPU time.

    python benchmarks/yield.py search -b inductor --minutes 6 --seed 1 --out run.jsonl
    python benchmarks/yield.py causes run.jsonl

`search` shrinks nothing. With `--plain` it runs the baseline: unsteered programs in packs of 16.
`causes` files the failing programs afterwards, and remembers the causes from run to run. A known
bug counts as hit if it is filed under one of the run's causes. A third of the known bugs are held
out, and are listed only with `--held-out`.
"""

import argparse
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import count, islice
from pathlib import Path
from random import Random
from typing import Any

import psutil

from fuzzer import worker
from fuzzer.capture.recorder import capture
from fuzzer.filing.suspects import suspect
from fuzzer.jobs import File, Fuzz, Known, Probe, Suspect, Target
from fuzzer.results import Filed, New, Recognised, Searched
from fuzzer.run.packing import PackRunner
from fuzzer.run.runner import Runner
from fuzzer.search.sources import Sources
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Outcome, Verdict
from fuzzer.yields import following
from strategies.eager.trace import Trace, try_trace
from strategies.errors import InputError
from strategies.generate.sampling import stream
from strategies.generate.strategy import Bias, programs

KNOWN_BUGS = Path(__file__).with_name("known_bugs")
JOB_SECONDS = 15


def cpu_seconds() -> float:
    """Return the CPU time of this process, its sandbox, and their finished children."""
    total = sum(os.times()[:4])
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def steered(target: Target, seed: int) -> Iterator[Searched]:
    worker.perform(Probe(target), lambda: False)
    done, yields = Searched(), {}
    yield done
    for number in count():
        hints = Counter(each.hint for each in done.suspects)
        job = Fuzz(
            target,
            seed << 20 | number,
            JOB_SECONDS,
            sys.maxsize,
            coverage=done.coverage,
            yields=yields,
            hints=hints,
        )
        result = worker.perform(job, lambda: False)
        if result.fault or not isinstance(result.report, Searched):
            print(result.fault or result.unavailable, file=sys.stderr)
        if isinstance(result.report, Searched):
            done, yields = done.plus(result.report), following(yields, result.report.yields)
            yield done


def plain(target: Target, seed: int) -> Iterator[Searched]:
    drawn = filter(None, map(try_trace, stream(programs(nodes=(3, 6), bias=Bias(writes=5)), seed)))
    with Runner(target) as runner, runner.speedups(True):
        yield (done := Searched())
        while True:
            batch = list(islice(drawn, 16))
            verdicts = PackRunner(runner).packed([each.program for each in batch])
            done.operators += sum(len(each.program.calls) for each in batch)
            failing = (pair for pair in zip(batch, verdicts, strict=True) if pair[1].kind)
            done.suspects += (suspect(each, verdict, target, ()) for each, verdict in failing)
            yield done


def limit_sources(is_kept: Callable[[str], bool]) -> None:
    available = Sources.available
    Sources.available = lambda self: {k: v for k, v in available(self).items() if is_kept(k)}


def search(options: argparse.Namespace) -> None:
    limit_sources(lambda name: name in (options.only or [name]) and name not in options.without)
    progress = (plain if options.plain else steered)(Target(options.backend), options.seed)
    done, start, written = next(progress), cpu_seconds(), 0
    with options.out.open("w") as out:
        while cpu_seconds() - start < 60 * options.minutes:
            done = next(progress)
            for each in done.suspects[written:]:
                print(json.dumps([cpu_seconds() - start, asdict(each)]), file=out, flush=True)
            written = len(done.suspects)
    print(f"{done.operators} calls, {written} suspects, {done.repeats} repeats")
    for name, (seconds, drawn, suspects, *_) in done.yields.items():
        print(f"  {name:12}{seconds:5.0f} s{drawn:6} programs{suspects:4} suspects")


def cause_of(found: Suspect, backend: str, causes: list[dict[str, Any]]) -> int | None:
    """File a suspect, and return its position among the causes, which this adds to."""
    own = [(i, cause) for i, cause in enumerate(causes) if cause["backend"] == backend]
    known = tuple(Known(i, trigger) for i, cause in own for trigger in cause["triggers"])
    match worker.perform(File(Target(backend), found, 1e9, known), lambda: False).report:
        case Filed(New(finding, sightings)):
            index = next((i for i, x in own if x["identity"] == finding.identity), len(causes))
            if index == len(causes):
                fields = {name: getattr(finding, name) for name in ("identity", "title", "source")}
                fields |= {"backend": backend, "minor": finding.verdict.minor}
                causes.append(fields | {"triggers": [], "bugs": []})
            causes[index]["triggers"] += [finding.trigger, *(each.trigger for each in sightings)]
            return index
        case Filed(Recognised(index, sightings)):
            causes[index]["triggers"] += [each.trigger for each in sightings]
            return index
        case other:
            print(f"  no cause for {found.hint}: {other}", file=sys.stderr)
            return None


def known_bugs(backend: str, held_out: bool) -> Iterator[tuple[str, Kind, Trace | None]]:
    """Yield each bug's name, its kind, and its program if it can be captured as one."""
    index = json.loads((KNOWN_BUGS / "index.json").read_text())
    names = sorted(name for name in index if index[name]["backend"] == backend)
    hidden = Random(0).sample(names, len(names) // 3)
    for name in names if held_out else sorted({*names} - {*hidden}):
        path, trace = KNOWN_BUGS / f"{name}.py", None
        with suppress(InputError):
            trace = try_trace(capture(Subject(path.read_text(), str(path))).program)
        yield name, Kind(index[name]["kind"]), trace


def file_known_bugs(backend: str, held_out: bool, causes: list[dict[str, Any]]) -> list[str]:
    """File the known bugs like any failing programs, once, and return their names.

    A bug that needs a form which a captured program lacks, such as a graph break, gets no cause.
    """
    bugs, filed = list(known_bugs(backend, held_out)), {x for c in causes for x in c["bugs"]}
    for name, kind, trace in bugs:
        if trace and name not in filed:
            found = suspect(trace, Verdict(Outcome.FAIL, kind), Target(backend), ())
            if (index := cause_of(found, backend, causes)) is not None:
                causes[index]["bugs"].append(name)
    return [name for name, _, _ in bugs]


def sort_into_causes(options: argparse.Namespace) -> None:
    causes = json.loads(options.cache.read_text()) if options.cache.exists() else []
    first: dict[int, float] = {}
    for at, fields in map(json.loads, options.run.read_text().splitlines()):
        found = Suspect(**fields | {"kind": Kind(fields["kind"])})
        backend = json.loads(found.case)["backend"]
        if (index := cause_of(found, backend, causes)) is not None:
            seen = " (again)" if index in first else " (minor)" * causes[index]["minor"]
            print(f"{at:5.0f} s  {found.source:12}{causes[index]['title']}{seen}", flush=True)
            first.setdefault(index, at)
        options.cache.write_text(json.dumps(causes))
    serious = sum(not causes[index]["minor"] for index in first)
    print(f"{len(first)} causes, of which {serious} are not minor")
    for name in file_known_bugs(backend, options.held_out, causes) if first else ():
        times = [at for index, at in first.items() if name in causes[index]["bugs"]]
        print(f"  {name}: {f'{min(times):.0f} s' if times else 'missed'}")
    options.cache.write_text(json.dumps(causes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    searching = commands.add_parser("search")
    searching.set_defaults(command=search)
    searching.add_argument("-b", "--backend", default="inductor")
    searching.add_argument("--minutes", type=float, default=6, help="of CPU time")
    searching.add_argument("--seed", type=int, default=1)
    searching.add_argument("--plain", action="store_true")
    searching.add_argument("--only", nargs="+", metavar="SOURCE")
    searching.add_argument("--without", nargs="+", metavar="SOURCE", default=[])
    searching.add_argument("--out", type=Path, required=True)
    sorting = commands.add_parser("causes")
    sorting.set_defaults(command=sort_into_causes)
    sorting.add_argument("run", type=Path)
    sorting.add_argument("--cache", type=Path, default=Path("causes.json"))
    sorting.add_argument("--held-out", action="store_true")
    arguments = parser.parse_args()
    try:
        arguments.command(arguments)
    finally:
        worker.close()
