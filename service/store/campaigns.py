"""A campaign's row, from its start to its end, and the end of those that never said so."""

import os
import socket
from collections.abc import Mapping, Sequence
from datetime import UTC, timedelta

import psutil
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from fuzzer.verdict import Outcome
from service.store.models import Campaign, Queued, now

SILENCE = timedelta(minutes=5)  # after which a campaign on another machine is taken for dead


def begin(session: Session, backends: Sequence[str], seed: int) -> int:
    sweep(session)
    campaign = Campaign(
        host=socket.gethostname(), pid=os.getpid(), backends=list(backends), seed=seed
    )
    session.add(campaign)
    session.flush()
    return campaign.id


def report(
    session: Session, campaign_id: int, verdicts: Mapping[Outcome, int], operators: int, faults: int
) -> None:
    """The heartbeat, with the totals so far."""
    campaign = session.get_one(Campaign, campaign_id)
    campaign.state = "running"  # even if it was taken for dead while the database was away
    campaign.updated_at = now()
    campaign.verdicts = {str(outcome): count for outcome, count in verdicts.items()}
    campaign.cases = sum(verdicts.values())
    campaign.operators = operators
    campaign.faults = faults


def end(session: Session, campaign_id: int, state: str = "finished") -> None:
    """Whatever it was shrinking is free for another campaign to take up."""
    session.get_one(Campaign, campaign_id).state = state
    session.execute(update(Queued).where(Queued.claimed_by == campaign_id).values(claimed_by=None))


def sweep(session: Session) -> None:
    """Mark the campaigns that were killed, or lost with their machines."""
    for campaign in session.scalars(select(Campaign).where(Campaign.state == "running")).all():
        if not _is_alive(campaign):
            end(session, campaign.id, "interrupted")


def _is_alive(campaign: Campaign) -> bool:
    if now() - campaign.updated_at > SILENCE:
        return False
    if campaign.host != socket.gethostname():
        return True
    try:
        process = psutil.Process(campaign.pid)
        # The system knows when it booted only to the second.
        started = campaign.started_at.replace(tzinfo=UTC).timestamp() + 1
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= started
    except psutil.Error:
        return False
