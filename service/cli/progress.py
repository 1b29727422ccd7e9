"""Prints a campaign's progress while it runs, and its summary when it ends."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from fuzzer.priority import Priority
from fuzzer.verdict import Outcome
from fuzzer.yields import Yield, Yields
from service.cli import focus
from service.cli.listing import count_of_the_rest
from service.cli.options import counted, err, out, table_of_numbers
from service.daemon.campaign import Campaign
from service.daemon.progress import Score
from service.daemon.scheduler import Lane
from service.escaping import inert
from service.store.detail import replay_command
from service.store.models import Failure, Status

_STYLES = {logging.WARNING: "yellow", logging.ERROR: "bold red"}
_FAILURES_SHOWN = 10


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = "\n".join(map(inert, record.getMessage().splitlines()))
        # A full disk or a closed pipe (on which Rich exits) must not stop the campaign.
        with suppress(OSError, SystemExit):
            err.print(f"{time.strftime('%H:%M:%S')} {text}", style=_STYLES.get(record.levelno))


@contextmanager
def logged() -> Iterator[None]:
    """Show the daemon's log on standard error."""
    log, handler = logging.getLogger("service"), _LogHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def watching(campaign: Campaign) -> Iterator[Callable[[], None]]:
    """Show a live table on a terminal. Otherwise, the yielded function logs a line when due."""
    if err.is_interactive:
        with Live(
            get_renderable=lambda: Group(_table(campaign), Text(_totals(campaign))),
            console=err,
            refresh_per_second=2,
            transient=True,
        ):
            yield lambda: None
        return
    due = 10.0

    def tick() -> None:
        nonlocal due
        if (elapsed := campaign.plan.elapsed) >= due:
            due = elapsed + min(max(10, elapsed / 10), 600)  # about 1,000 lines a week
            logging.getLogger(__name__).info("%s", _totals(campaign))

    yield tick


def print_summary(campaign: Campaign, db_option: str) -> None:
    progress = campaign.progress
    out.print(_table(campaign), soft_wrap=False)
    out.print(_totals(campaign))
    out.print(_sources(progress.total.yields), soft_wrap=False)
    runs = campaign.backend_runs().items()
    if idle := [backend for backend, run in runs if not (run.cases or run.unavailable)]:
        advice = "Give the campaign more time, or fewer backends with -b."
        out.print(inert(f"Did not run: {', '.join(idle)}. {advice}"), style="yellow")
    focus.print_reach(campaign)
    _print_failures("New", progress.new)
    _print_failures("Regressed", progress.regressed)
    _print_failures("Fixed", progress.fixed)
    if progress.used:
        out.print("\nThe model makes the calls of these failures:", style="bold")
    for id, (title, place) in sorted(progress.used.items()):
        out.print(f"  #{id:<4} {inert(title)}\n        {inert(place)}".rstrip())
    out.print()
    if campaign.queued:
        out.print("The next campaign on these backends takes up the suspects that are queued.")
    out.print(f"List the failures:  dissent list{db_option}")
    if shown := _by_priority(progress.new + progress.regressed):
        out.print(f"Replay one:         {replay_command(shown[0].id, shown[0].backend)}{db_option}")


def _print_failures(heading: str, failures: list[Failure]) -> None:
    if failures:
        out.print(f"\n{heading}:", style="bold")
    ranked = [(each, Priority.from_rank(each.priority)) for each in _by_priority(failures)]
    for failure, priority in ranked[:_FAILURES_SHOWN]:
        label = Status.IGNORED if failure.status == Status.IGNORED else priority
        out.print(inert(f"  #{failure.id:<4} {label:7} {failure.backend}  {failure.title}"))
    if rest := ranked[_FAILURES_SHOWN:]:
        out.print(f"  {count_of_the_rest(priority for _, priority in rest)}")


def _by_priority(failures: list[Failure]) -> list[Failure]:
    """Return the failures in the order of `dissent list`, but with the ignored ones last."""
    return sorted(
        failures,
        key=lambda each: (each.status == Status.IGNORED, -each.priority, -each.weight, each.id),
    )


def summary_json(campaign: Campaign) -> dict[str, object]:
    progress = campaign.progress
    return {
        "campaign": campaign.id,
        "seed": campaign.plan.seed,
        "seconds": round(campaign.plan.elapsed, 1),
        **_score_json(progress.total),
        "new_failures": len(progress.new),
        "new": [failure.id for failure in progress.new],
        "regressed": [failure.id for failure in progress.regressed],
        "fixed": [failure.id for failure in progress.fixed],
        "used": sorted(progress.used),
        "focus": focus.as_json(campaign),
        "queued": campaign.queued,
        "faults": progress.faults,
        "backends": {
            lane.target.backend: _score_json(progress.scores[lane.target.backend])
            | {"unavailable": lane.unavailable}
            for lane in campaign.scheduler.lanes
        },
    }


def _score_json(score: Score) -> dict[str, object]:
    return {
        "cases": score.cases,
        "operators": score.operators,
        "verdicts": {outcome: score.verdicts[outcome] for outcome in Outcome},
        "job_seconds": round(score.seconds, 1),
        "backend_seconds": round(score.backend_seconds, 1),
        "sources": {name: _yield_json(each) for name, each in score.yields.items()},
        "dropped": score.dropped,
    }


def _yield_json(found: Yield) -> dict[str, float]:
    counts = {name: getattr(found, name) for name in ("programs", "suspects", "failures")}
    return {"seconds": round(found.seconds, 1), **counts}


def _sources(yields: Yields) -> Table:
    table = table_of_numbers("source", "seconds", "programs", "suspects", "new failures")
    for name, each in sorted(yields.items(), key=lambda item: -item[1].seconds):
        table.add_row(name, *(f"{count:,.0f}" for count in _yield_json(each).values()))
    return table


def _totals(campaign: Campaign) -> str:
    progress, elapsed = campaign.progress, campaign.plan.elapsed
    total = progress.total
    verdicts = ", ".join(f"{total.verdicts[each]:,} {each}" for each in Outcome)
    parts = [
        f"{timedelta(seconds=int(elapsed))} elapsed",
        f"{total.cases:,} programs at {total.cases / elapsed:.1f}/s ({verdicts})",
    ]
    if total.compared:
        distinct = counted(len(total.compared_ops), "operator")
        parts.append(f"{total.operators:,} calls of {distinct} compared")
        parts.append(f"new failures: {len(progress.new)}")
    if sweeps := [lane.sweep for lane in campaign.scheduler.lanes if not lane.sweep.is_done]:
        operators, plain, varied = (sum(counts) for counts in zip(*sweeps, strict=True))
        parts.append(f"sweep: {plain} of {operators} operators tried, {varied} in all their forms")
    if campaign.queued:
        parts.append(f"suspects queued: {campaign.queued}")
    parts += (f"dropped ({reason}): {count:,}" for reason, count in total.dropped.items())
    if progress.faults:
        parts.append(f"faults in torchdissent itself: {progress.faults}")
    return "; ".join(parts)


def _table(campaign: Campaign) -> Table:
    table = table_of_numbers("backend", "programs", *Outcome)
    table.add_column("", style="dim", no_wrap=True)
    for lane in campaign.scheduler.lanes:
        score = campaign.progress.scores[lane.target.backend]
        counts = (f"{count:,}" for count in (score.cases, *(score.verdicts[o] for o in Outcome)))
        table.add_row(inert(lane.target.backend), *counts, _state(lane, score))
    return table


def _state(lane: Lane, score: Score) -> str:
    if lane.workers:
        return "running" if lane.busy else "starting"
    if lane.unavailable:
        return "cannot run"
    return "" if score.cases else "not run"
