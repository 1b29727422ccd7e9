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

from fuzzer.verdict import Outcome
from service.cli.options import err, out
from service.cli.verdicts import inert
from service.daemon.campaign import Campaign
from service.daemon.progress import Score
from service.daemon.scheduler import Lane
from service.store.detail import replay_command

_STYLES = {logging.WARNING: "yellow", logging.ERROR: "bold red"}
_FAILURES_SHOWN = 20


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
    for what, failures in (
        ("New", progress.new),
        ("Regressed", progress.regressed),
        ("Fixed", progress.fixed),
    ):
        if failures:
            out.print(f"\n{what}:", style="bold")
        for failure in failures[:_FAILURES_SHOWN]:
            out.print(inert(f"  #{failure.id}  {failure.backend}  {failure.title}"))
        if len(failures) > _FAILURES_SHOWN:
            out.print(f"  and {len(failures) - _FAILURES_SHOWN} more")
    out.print()
    if campaign.queued:
        out.print("The next campaign on these backends takes up the suspects that are queued.")
    out.print(f"List the failures:  dissent list{db_option}")
    if shown := progress.new + progress.regressed:
        out.print(f"Replay one:         {replay_command(shown[0].id, shown[0].backend)}{db_option}")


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
    }


def _totals(campaign: Campaign) -> str:
    progress, elapsed = campaign.progress, campaign.plan.elapsed
    total = progress.total
    verdicts = ", ".join(f"{total.verdicts[each]:,} {each}" for each in Outcome)
    parts = [
        f"{timedelta(seconds=int(elapsed))} elapsed",
        f"{total.cases:,} programs at {total.cases / elapsed:.1f}/s ({verdicts})",
    ]
    if total.compared:
        parts.append(f"new failures: {len(progress.new)}")
    if campaign.queued:
        parts.append(f"suspects queued: {campaign.queued}")
    if progress.faults:
        parts.append(f"faults in torchdissent itself: {progress.faults}")
    return "; ".join(parts)


def _table(campaign: Campaign) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("backend", overflow="fold")
    for heading in ("programs", *Outcome):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("", style="dim", no_wrap=True)
    for lane in campaign.scheduler.lanes:
        score = campaign.progress.scores[lane.target.backend]
        counts = (f"{count:,}" for count in (score.cases, *(score.verdicts[o] for o in Outcome)))
        table.add_row(inert(lane.target.backend), *counts, _state(lane))
    return table


def _state(lane: Lane) -> str:
    if lane.workers:
        return "running" if lane.busy else "starting"
    if lane.unavailable:
        return "cannot run"
    return "" if lane.turns else "no turn yet"
