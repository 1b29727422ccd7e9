"""Runs a campaign in the foreground, and says how it ended."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from sqlalchemy import Engine

from service.cli import progress
from service.cli.options import err
from service.daemon.campaign import Campaign
from service.daemon.plan import Plan
from service.daemon.pool import Pool
from service.daemon.webhook import Webhook
from service.escaping import inert


def run_campaign(
    plan: Plan, engine: Engine, pool: Pool, webhook: Webhook | None = None
) -> Campaign:
    """Run until a limit or a signal, and show the progress on standard error."""
    campaign = Campaign(plan, engine, pool.recruit)
    err.print(inert(f"Fuzzing {', '.join(campaign.backends)} with seed {plan.seed}."))
    with (
        progress.logged(),
        _on_signals(campaign.interrupt),
        webhook.following(campaign.progress) if webhook else nullcontext(),
        progress.watching(campaign) as tick,
    ):
        campaign.run(tick)
    return campaign


def has_judged(campaign: Campaign) -> bool:
    """Print what went wrong, if anything did, and return whether the campaign's result counts."""
    for lane in campaign.scheduler.lanes:
        if lane.unavailable:
            err.print(inert(f"{lane.target.backend} cannot run: {lane.unavailable}"))
    if campaign.halt or not campaign.progress.total.compared:
        err.print(inert(f"error: {campaign.halt or _why_nothing_was_compared(campaign)}"))
        return False
    return True


def _why_nothing_was_compared(campaign: Campaign) -> str:
    if campaign.progress.total.cases:
        return "Nothing was compared: every program was unsupported or undefined."
    if all(lane.unavailable for lane in campaign.scheduler.lanes):
        return "Nothing was compared, as no backend can run."
    return "Nothing was compared: the campaign ended before a backend had run a program."


@contextmanager
def _on_signals(stop: Callable[[], None]) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, lambda *_: stop()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
