"""Records the start, progress and end of a campaign, and detects campaigns that were killed."""

import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta

import psutil
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from fuzzer.verdict import Outcome
from service.store.models import Campaign, Queued, now

# A campaign that has not reported for this long is considered dead.
HEARTBEAT_TIMEOUT = timedelta(minutes=5)


@dataclass(frozen=True)
class BackendRun:
    """What one backend did in a campaign."""

    cases: int = 0  # programs that were judged
    calls: int = 0  # whose results were compared with eager
    distinct_operators: int = 0  # among those calls
    unavailable: str | None = None  # why the backend cannot run
    # The fields of a fuzzer.yields.Yield, for each source of the search.
    sources: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    dropped: Mapping[str, int] = field(default_factory=dict)  # failing programs, by the reason


def begin(session: Session, backends: Sequence[str], seed: int) -> int:
    sweep(session)
    campaign = Campaign(
        host=socket.gethostname(),
        pid=os.getpid(),
        backends=list(backends),
        seed=seed,
        by_backend={backend: asdict(BackendRun()) for backend in backends},
    )
    session.add(campaign)
    session.flush()
    return campaign.id


def report(
    session: Session,
    campaign_id: int,
    verdicts: Mapping[Outcome, int],
    runs: Mapping[str, BackendRun],
    faults: int,
) -> None:
    """Record a heartbeat, with the totals so far."""
    campaign = session.get_one(Campaign, campaign_id)
    campaign.state = "running"  # it may have been marked as interrupted during a database outage
    campaign.updated_at = now()
    campaign.verdicts = {str(outcome): count for outcome, count in verdicts.items()}
    campaign.cases = sum(verdicts.values())
    campaign.operators = sum(run.calls for run in runs.values())
    campaign.by_backend = {backend: asdict(run) for backend, run in runs.items()}
    campaign.faults = faults


def end(session: Session, campaign_id: int, state: str = "finished") -> None:
    """End a campaign, and release the suspects that it was shrinking to other campaigns."""
    session.get_one(Campaign, campaign_id).state = state
    session.execute(update(Queued).where(Queued.claimed_by == campaign_id).values(claimed_by=None))


def sweep(session: Session) -> None:
    """Mark as interrupted the campaigns that were killed, or whose machines went down."""
    for campaign in session.scalars(select(Campaign).where(Campaign.state == "running")).all():
        if not is_alive(campaign.host, campaign.pid, campaign.started_at, campaign.updated_at):
            end(session, campaign.id, "interrupted")


def is_alive(host: str, pid: int, started_at: datetime, updated_at: datetime) -> bool:
    if now() - updated_at > HEARTBEAT_TIMEOUT:
        return False
    if host != socket.gethostname():
        return True
    try:
        process = psutil.Process(pid)
        # A process that started later has reused the pid. Start times are accurate to a second.
        started = started_at.replace(tzinfo=UTC).timestamp() + 1
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= started
    except psutil.Error:
        return False
