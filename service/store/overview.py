"""Queries that summarise many failures: campaigns, coverage and totals."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, case, func, or_, select, true
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased, defer

from fuzzer.priority import Priority
from service.store.campaigns import HEARTBEAT_TIMEOUT, BackendRun
from service.store.models import Build, Campaign, Covered, Failure, Queued, Status, Tag, now
from service.store.queries import backends, latest_build, merges, operator_links, tally
from strategies.coverage import ANY, DTYPE, LACKS, Tally

_NOT_MERGED = Failure.status != Status.DUPLICATE
_OPEN = (Status.OPEN, Status.REGRESSED)
_CLOSED = (Status.DUPLICATE, Status.FIXED)


@dataclass(frozen=True)
class CampaignSummary:
    """One run of `dissent fuzz`."""

    id: int
    state: str
    host: str
    backends: list[str]
    seed: int
    started_at: datetime
    updated_at: datetime
    cases: int
    operators: int  # calls that were compared
    verdicts: dict[str, int]
    faults: int
    new_failures: int
    by_backend: dict[str, BackendRun]  # release 0.1.0 did not record these


@dataclass(frozen=True)
class Cell:
    """The calls of one operator on a backend's latest build. A null dtype counts all dtypes."""

    backend: str
    version: str
    op: str
    dtype: str | None
    passed: int
    failed: int
    raised: int
    refused: int

    @property
    def tally(self) -> Tally:
        return Tally(self.passed, self.failed, self.raised, self.refused)


def campaigns(session: Session, *, before: int | None, limit: int) -> list[CampaignSummary]:
    """Return the campaigns whose id is below `before`, newest first."""
    found = select(func.count()).where(Failure.campaign_id == Campaign.id, _NOT_MERGED)
    query = select(Campaign, _state(), found.scalar_subquery())
    query = query.order_by(Campaign.id.desc()).limit(limit)
    if before is not None:
        query = query.where(Campaign.id < before)
    return [
        CampaignSummary(
            id=campaign.id,
            state=state,
            host=campaign.host,
            backends=campaign.backends,
            seed=campaign.seed,
            started_at=campaign.started_at.replace(tzinfo=UTC),
            updated_at=campaign.updated_at.replace(tzinfo=UTC),
            cases=campaign.cases,
            operators=campaign.operators,
            verdicts=campaign.verdicts,
            faults=campaign.faults,
            new_failures=new_failures,
            by_backend={name: BackendRun(**run) for name, run in campaign.by_backend.items()},
        )
        for campaign, state, new_failures in session.execute(query)
    ]


def running(session: Session) -> int:
    return session.scalars(
        select(func.count()).select_from(Campaign).where(_state() == "running")
    ).one()


def discoveries(session: Session, campaign: CampaignSummary) -> dict[str, list[float]]:
    """Return, by backend, how many seconds into a campaign each new failure was found."""
    # A backend without failures is left out, because it may not have run at all.
    seconds: dict[str, list[float]] = {}
    query = select(Failure.backend, Failure.first_seen).order_by(Failure.first_seen)
    for backend, at in session.execute(
        query.where(Failure.campaign_id == campaign.id, _NOT_MERGED)
    ):
        elapsed = at.replace(tzinfo=UTC) - campaign.started_at
        seconds.setdefault(backend, []).append(max(elapsed.total_seconds(), 0))
    return seconds


def cells(session: Session, op: str | None = None) -> list[Cell]:
    """Return the coverage of all operators, or of one."""
    rows = session.execute(
        select(Build.backend, Build.version, Covered)
        .join(Covered)
        .where(Build.id == latest_build(Build.backend))
        .where(or_(Covered.fact == ANY, Covered.fact.startswith(DTYPE)))
        .where(true() if op is None else Covered.op == op)
        .order_by(Build.backend, Covered.op, Covered.fact)
    )
    return [
        Cell(backend, version, row.op, row.fact.removeprefix(DTYPE) or None, *tally(row))
        for backend, version, row in rows
    ]


def failures_by_op(session: Session) -> Counter[tuple[str, str]]:
    """Count the unfixed failures by backend and operator, as the page's search finds them."""
    links, chain, listed = operator_links(), merges(), aliased(Failure)
    rows = session.execute(
        select(Failure.backend, links.c.op, func.count(listed.id.distinct()))
        .join(links, links.c.id == Failure.id)
        .outerjoin(chain, chain.c.id == Failure.id)
        .join(listed, listed.id == func.coalesce(chain.c.target, Failure.id))
        .where(listed.status.not_in(_CLOSED))
        .group_by(Failure.backend, links.c.op)
    )
    return Counter({(backend, op): count for backend, op, count in rows})


def failing_dtypes(session: Session) -> set[tuple[str, str, str]]:
    """Return each backend, operator and dtype that occur together in an unfixed failure's case."""
    op, dtype = aliased(Tag), aliased(Tag)
    rows = session.execute(
        select(Failure.backend, op.name, dtype.name)
        .join(op, (op.failure_id == Failure.id) & (op.facet == "op"))
        .join(dtype, (dtype.failure_id == Failure.id) & (dtype.facet == "dtype"))
        .where(Failure.status.not_in(_CLOSED))
        .distinct()
    )
    return {(backend, op, dtype) for backend, op, dtype in rows}


def waiting_suspects(session: Session) -> list[Queued]:
    """Return the suspects that wait to be shrunk, without their cases. The queue is bounded."""
    return list(session.scalars(select(Queued).options(defer(Queued.case)).order_by(Queued.id)))


def count_by(session: Session, *keys: InstrumentedAttribute[str]) -> dict[tuple[str, ...], int]:
    """Count the rows of a table, by their values in these columns."""
    rows = session.execute(select(*keys, func.count()).group_by(*keys))
    return {tuple(values): count for *values, count in rows}


def open_failures_by_priority(session: Session) -> dict[tuple[str, str], int]:
    """Count the open and regressed failures by backend and priority, zeros included."""
    keys, is_open = (Failure.backend, Failure.priority), Failure.status.in_(_OPEN)
    rows = session.execute(select(*keys, func.count()).where(is_open).group_by(*keys))
    zeros = {(backend, str(priority)): 0 for backend in backends(session) for priority in Priority}
    return zeros | {(backend, str(Priority.from_rank(rank))): n for backend, rank, n in rows}


def lacking_features(session: Session) -> dict[tuple[str, str], str]:
    """Return, by backend and operator, the feature for lack of which it was not drawn."""
    rows = select(Build.backend, Covered.op, Covered.fact).join(Covered)
    rows = rows.where(Build.id == latest_build(Build.backend), Covered.fact.startswith(LACKS))
    return {(backend, op): fact.removeprefix(LACKS) for backend, op, fact in session.execute(rows)}


def totals(session: Session) -> tuple[int, int, int]:
    """Return the numbers of programs, compared calls and internal errors over all campaigns."""
    columns = (Campaign.cases, Campaign.operators, Campaign.faults)
    sums = session.execute(select(*map(func.sum, columns))).one()
    cases, operators, faults = (int(total or 0) for total in sums)
    return cases, operators, faults


def _state() -> ColumnElement[str]:
    """Return a campaign's real state. A killed one's row says "running" until the next starts."""
    is_lost = (Campaign.state == "running") & (Campaign.updated_at < now() - HEARTBEAT_TIMEOUT)
    return case((is_lost, "interrupted"), else_=Campaign.state)
