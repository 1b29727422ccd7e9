"""Collects the details of one failure as plain data, for the terminal, the API and the report."""

import shlex
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import TypeAdapter
from sqlalchemy import select
from sqlalchemy.orm import Session

from fuzzer.backends import registry
from fuzzer.verdict import Verdict
from service.store.models import Failure
from service.store.queries import Summary, summaries, summary

_VERDICT = TypeAdapter(Verdict)


@dataclass(frozen=True)
class Entry:
    """A line of a failure's history."""

    at: datetime
    what: str
    detail: str
    version: str | None


@dataclass(frozen=True)
class Detail(Summary):
    """A failure, with its smallest case and its history."""

    note: str
    upstream: str | None
    version: str
    campaign: int | None
    trigger: list[str]
    source: str
    verdict: Verdict
    stage: str | None
    kernels: list[str]
    rate: float
    environment: dict[str, str]
    history: list[Entry]
    linked: list[Summary]  # the same program, failing on other backends
    duplicates: list[Summary]  # merged into this one


def detail(session: Session, failure: Failure) -> Detail:
    evidence = failure.evidence
    others = select(Failure).order_by(Failure.id)
    twins = others.where(Failure.digest == failure.digest, Failure.backend != failure.backend)
    return Detail(
        **vars(summary(failure)),
        note=failure.note,
        upstream=failure.upstream,
        version=failure.version,
        campaign=failure.campaign_id,
        trigger=evidence.needs,
        source=evidence.source,
        verdict=_VERDICT.validate_python(evidence.verdict),
        stage=evidence.stage,
        kernels=evidence.kernels,
        rate=evidence.rate,
        environment=evidence.environment,
        history=[
            Entry(event.at.replace(tzinfo=UTC), event.what, event.detail, event.version)
            for event in failure.history
        ],
        linked=summaries(session, twins),
        duplicates=summaries(session, others.where(Failure.duplicate_of == failure.id)),
    )


def replay_command(where: int | str, backend: str) -> str:
    """Return the command that replays a failure.

    A user's backend needs `-b`, because code is loaded only if the command line names it.
    """
    option = ["-b", backend] if registry.is_users(backend) else []
    return shlex.join(["dissent", "replay", str(where), *option])
