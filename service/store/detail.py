"""Collects the details of one failure as plain data, for the terminal, the API and the report."""

import re
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, false, select
from sqlalchemy.orm import Session

from fuzzer.backends import registry
from fuzzer.findings import ScriptStatus
from fuzzer.verdict import Verdict
from service.store.models import Failure, Status, Tag, Trigger
from service.store.queries import Summary, summaries, summary
from service.store.ranking import verdict_of

MAX_RELATED = 10


@dataclass(frozen=True)
class Entry:
    """A line of a failure's history."""

    at: datetime
    what: str
    detail: str
    version: str | None


@dataclass(frozen=True)
class Variant:
    """Another program that showed the same failure."""

    title: str
    source: str | None


@dataclass(frozen=True)
class Detail(Summary):
    """A failure, with its smallest case and its history."""

    priority_reason: str
    priority_is_set: bool  # by a user, in place of the computed priority
    locations: list[str]  # up to three of the backend's functions, the likeliest first
    note: str
    upstream: str | None
    version: str
    campaign: int | None
    trigger: list[str]
    source: str
    short: str | None  # the short reproducer, if one was seen to fail
    script_status: ScriptStatus  # of the standalone script
    verdict: Verdict
    stage: str | None
    kernels: list[str]
    rate: float
    environment: dict[str, str]
    history: list[Entry]
    also_seen_as: list[Variant]
    linked: list[Summary]  # on other backends: the same program, and the siblings
    siblings: list[Summary]  # the same bug in a stage of PyTorch that several backends share
    related: list[Summary]  # in the same function or operator of this backend; perhaps other bugs
    duplicates: list[Summary]  # merged into this one


def detail(session: Session, failure: Failure) -> Detail:
    evidence = failure.evidence
    others = select(Failure).order_by(Failure.id)
    elsewhere = others.where(Failure.backend != failure.backend)
    is_twin = Failure.digest == failure.digest
    is_sibling = Failure.signature == failure.signature if failure.signature else false()
    return Detail(
        **vars(summary(failure)),
        priority_reason=_priority_reason(failure),
        priority_is_set=failure.priority_is_set,
        locations=evidence.locations,
        note=failure.note,
        upstream=failure.upstream,
        version=failure.version,
        campaign=failure.campaign_id,
        trigger=evidence.needs,
        source=evidence.source,
        short=evidence.short,
        script_status=ScriptStatus(evidence.script_status),
        verdict=verdict_of(evidence),
        stage=evidence.stage,
        kernels=evidence.kernels,
        rate=evidence.rate,
        environment=evidence.environment,
        history=[
            Entry(event.at.replace(tzinfo=UTC), event.what, event.detail, event.version)
            for event in failure.history
        ],
        also_seen_as=_variants(session, failure),
        linked=summaries(session, elsewhere.where(is_twin | is_sibling)),
        siblings=summaries(session, elsewhere.where(is_sibling)),
        related=_related(session, failure),
        duplicates=summaries(session, others.where(Failure.duplicate_of == failure.id)),
    )


def replay_command(where: int | str, backend: str) -> str:
    """Return the command that replays a failure.

    A user's backend needs `-b`, because code is loaded only if the command line names it.
    """
    option = ["-b", backend] if registry.is_users(backend) else []
    return shlex.join(["dissent", "replay", str(where), *option])


def _priority_reason(failure: Failure) -> str:
    evidence = failure.evidence
    if not failure.priority_is_set:
        return evidence.priority_reason
    return f"Set by a user, in place of {evidence.priority}. {evidence.priority_reason}".strip()


def _variants(session: Session, failure: Failure) -> list[Variant]:
    query = select(Trigger.title, Trigger.source).where(Trigger.failure_id == failure.id)
    variants = (
        Variant(title, source)
        for title, source in session.execute(query.order_by(Trigger.id))
        if title and source != failure.evidence.source
    )
    return list(dict.fromkeys(variants))


def _related(session: Session, failure: Failure) -> list[Summary]:
    """Return failures of the same backend: first those in the same function, then by operator."""
    ops = [tag.name for tag in failure.tags if tag.facet == "op"]
    tagged = select(Tag.failure_id).where(Tag.facet == "op", Tag.name.in_(ops))
    criteria: list[ColumnElement[bool]] = [Failure.id.in_(tagged)]
    if failure.location:
        criteria.insert(0, _is_in_function(failure.location))
    candidates = (
        select(Failure)
        .where(Failure.backend == failure.backend, Failure.status != Status.DUPLICATE)
        .order_by(Failure.priority.desc(), Failure.id.desc())
    )
    related: list[Summary] = []
    for criterion in criteria:
        is_new = Failure.id.not_in([failure.id, *(each.id for each in related)])
        room = MAX_RELATED - len(related)
        related += summaries(session, candidates.where(criterion, is_new).limit(room))
    return related


def _is_in_function(location: str) -> ColumnElement[bool]:
    """Return the condition that a failure is located in the same function, at any line."""
    if match := re.fullmatch(r"(.*?:)\d+( .+)", location):
        file, function = match.groups()
        is_in_file = Failure.location.startswith(file, autoescape=True)
        return is_in_file & Failure.location.endswith(function, autoescape=True)
    return Failure.location == location
