"""Keeps one record for each bug: applies findings and retests to the stored failures.

Call the functions that write inside `database.writing`, which keeps other writers out.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import delete, func, or_, select
from sqlalchemy.orm import Session, aliased

from fuzzer.findings import Finding, Relocation, Scripts, Sighting
from fuzzer.jobs import BuildInfo, Known
from fuzzer.results import Retested
from fuzzer.verdict import Kind, Outcome
from service.store import queries, ranking
from service.store.conditions import doubt_about_pass
from service.store.models import Event, Evidence, Failure, Status, Tag, Trigger, now

MAX_TRIGGERS = 200  # of one failure
MAX_ROUTINE_EVENTS = 50  # of one failure; what changed its status, and its notes, are all kept
_PARENTS, _PARENT_BYTES = 16, 1 << 16
_ROUTINE = ("seen", "shrunk", "retested")
_SCRIPTS = ("script", "script_status", "short", "system")


class Retesting(NamedTuple):
    failure: Failure
    moved: bool  # whether its status has changed
    doubt: str | None = None  # why a pass has not closed it


def record(session: Session, finding: Finding, campaign_id: int | None = None) -> tuple[int, bool]:
    """File a finding. Returns its failure's id, and whether that failure is new."""
    failure = _same_bug(session, finding)
    is_new = failure is None
    if failure is None:
        failure = _open(session, finding, campaign_id)
    else:
        _meet_again(session, failure, finding)
    _add_trigger(session, failure, finding.backend, finding)
    session.flush()
    return failure.id, is_new


def add_sightings(
    session: Session, backend: str, sightings: Iterable[Sighting], failure_id: int
) -> None:
    """Give a failure more triggers."""
    if failure := resolve(session, failure_id):
        for sighting in sightings:
            _add_trigger(session, failure, backend, sighting)


def triggers_of(session: Session, failure_id: int) -> tuple[str, ...]:
    """Return a failure's triggers, the oldest first."""
    query = select(Trigger.text).where(Trigger.failure_id == failure_id).order_by(Trigger.id)
    return tuple(session.scalars(query))


def recur(session: Session, counts: Mapping[int, int]) -> None:
    """Count the cases that were recognised, by their triggers, as known failures."""
    for failure_id, count in counts.items():
        if failure := resolve(session, failure_id):
            failure.occurrences += count
            failure.last_seen = now()


def retested(session: Session, failure_id: int, report: Retested, build: BuildInfo) -> Retesting:
    """Take the report on a failure's case. A failure that is ignored stays so."""
    failure, verdict, version = session.get_one(Failure, failure_id), report.verdict, build.version
    if report.scripts:
        failure.evidence.verdict = asdict(verdict)  # which the scripts were written for
        _keep_scripts(failure.evidence, report.scripts)
    if report.relocation:  # It keeps its title and its earlier triggers.
        sighting = report.relocation.sighting
        _add_trigger(session, failure, failure.backend, sighting, is_own=True)
        _keep_origin(failure, sighting.identity, report.relocation)
    failure.weight = failure.weight or 1
    status = failure.status
    is_closing = verdict.outcome is Outcome.PASS and status in (Status.OPEN, Status.REGRESSED)
    doubts = (doubt_about_pass(each, build) for each in (failure, *merged(session, failure)))
    if is_closing and (doubt := next(filter(None, doubts), None)):
        _log(session, failure, "retested", doubt, version)
        return Retesting(failure, False, doubt)
    before = failure.version
    failure.version = version
    versions = f"on {version}" if before == version else f"on {version}, after {before}"
    if is_closing:
        _move(session, failure, Status.FIXED, f"passes {versions}", version)
    elif verdict.outcome is Outcome.FAIL and failure.status == Status.FIXED:
        _move(session, failure, Status.REGRESSED, f"fails {versions}", version)
        failure.evidence.environment = dict(build.environment)  # It may fail only in this one.
    else:
        detail = ": ".join(filter(None, (verdict.outcome, verdict.explanation)))
        _log(session, failure, "retested", detail, version)
    if verdict.outcome is Outcome.FAIL:
        failure.last_seen = now()
    return Retesting(failure, failure.status != status)


def known(session: Session, backend: str) -> tuple[Known, ...]:
    """Return the triggers to steer around, which are those of failures that are not fixed."""
    owner = aliased(Failure)
    rows = session.execute(
        select(owner, Trigger.text)
        .join(Trigger, Trigger.failure_id == owner.id)
        .where(Trigger.backend.in_(queries.names_of(session, backend)))
        .order_by(Trigger.id)
    )
    triggers = ((queries.failure(session, failure.id), text) for failure, text in rows.all())
    return tuple(Known(each.id, text) for each, text in triggers if each.status != Status.FIXED)


def parents(session: Session, backend: str) -> tuple[str, ...]:
    """Return a few cases to mutate. Fixes are often incomplete, so up to half are fixed ones."""
    cases = (
        select(Evidence.case)
        .join(Failure, Failure.id == Evidence.failure_id)
        .where(Failure.backend == backend, Failure.minimized, Failure.kind != Kind.TIMEOUT)
        .where(func.length(Evidence.case) < _PARENT_BYTES)
        .order_by(func.random())
        .limit(_PARENTS // 2)
    )
    # Mutants of a live crash mostly crash too, and each costs its whole pack.
    is_live = Failure.status.in_((Status.OPEN, Status.REGRESSED)) & (Failure.kind != Kind.CRASH)
    groups = Failure.status == Status.FIXED, is_live
    return tuple(case for group in groups for case in session.scalars(cases.where(group)))


def merged(session: Session, failure: Failure) -> Iterator[Failure]:
    """Yield the failures of the same backend that are merged into this one, at any depth."""
    for duplicate in session.scalars(select(Failure).filter_by(duplicate_of=failure.id)).all():
        yield from (
            x for x in (duplicate, *merged(session, duplicate)) if x.backend == failure.backend
        )


def distinct(session: Session, backends: Sequence[str]) -> list[Failure]:
    """The failures of these backends, or of all, that are not merged into others."""
    query = select(Failure).where(Failure.status != Status.DUPLICATE).order_by(Failure.id)
    names = [name for backend in backends for name in queries.names_of(session, backend)]
    return list(session.scalars(query.where(Failure.backend.in_(names)) if backends else query))


def outdated(session: Session, backend: str, version: str) -> list[int]:
    """Return the failures that were last run on another version, or have yet to be ranked."""
    is_unranked = (Failure.weight == 0) & (Failure.status != Status.FIXED)
    due = select(Failure.id).where(
        Failure.backend.in_(queries.names_of(session, backend)),
        or_(Failure.version != version, is_unranked),
        Failure.status != Status.DUPLICATE,
    )
    return list(session.scalars(due.order_by(Failure.id)))


def is_stored(session: Session, finding: Finding) -> bool:
    return _same_bug(session, finding) is not None


def is_fixed(session: Session, finding: Finding) -> bool:
    """Whether recording it would show a regression."""
    failure = _same_bug(session, finding)
    return failure is not None and failure.status == Status.FIXED


def resolve(session: Session, failure_id: int) -> Failure | None:
    return session.get(Failure, failure_id) and queries.failure(session, failure_id)


def _same_bug(session: Session, finding: Finding) -> Failure | None:
    failure_id = session.scalar(
        select(Trigger.failure_id)
        .where(Trigger.backend.in_(queries.names_of(session, finding.backend)))
        .where(Trigger.identity == _digest(finding.identity))
        .order_by(Trigger.id)
        .limit(1)
    )
    return None if failure_id is None else resolve(session, failure_id)


def _open(session: Session, finding: Finding, campaign_id: int | None) -> Failure:
    failure = Failure(backend=finding.backend, campaign_id=campaign_id, evidence=Evidence())
    _keep_case(failure, finding)
    session.add(failure)
    session.flush()
    _log(session, failure, "found", "", finding.version)
    if finding.documented:
        failure.note = finding.documented
        _move(session, failure, Status.IGNORED, finding.documented, finding.version)
    return failure


def _meet_again(session: Session, failure: Failure, finding: Finding) -> None:
    failure.occurrences += 1
    failure.last_seen = now()
    if failure.backend not in queries.names_of(session, finding.backend):
        return  # merged across backends: the case would not replay on this failure's backend
    if failure.status == Status.FIXED:
        detail = f"fails on {finding.version}, after {failure.version}"
        _move(session, failure, Status.REGRESSED, detail, finding.version)
        _keep_case(failure, finding)  # whatever its size, since the stored case passes
    elif _preference(finding) < _preference(failure):
        _log(session, failure, "shrunk", finding.title, finding.version)
        _keep_case(failure, finding)
    else:
        _log(session, failure, "seen", finding.title, finding.version)


def _keep_case(failure: Failure, finding: Finding) -> None:
    assert finding.verdict.kind is not None
    failure.kind = finding.verdict.kind
    for name in ("title", "nodes", "size", "minimized", "digest", "version"):
        setattr(failure, name, getattr(finding, name))
    evidence = failure.evidence
    for name in ("case", "source", "rate", *_SCRIPTS):
        setattr(evidence, name, getattr(finding, name))
    evidence.needs = list(finding.needs)
    evidence.kernels = list(finding.kernels)
    evidence.verdict = asdict(finding.verdict)
    evidence.environment = dict(finding.environment)
    _keep_origin(failure, finding.identity, finding)
    failure.tags = [tag for tag in failure.tags if tag.facet == "seen_op"] + [
        Tag(facet=facet, name=name)
        for facet, names in (("op", finding.ops), ("dtype", finding.dtypes))
        for name in dict.fromkeys(names)
    ]


def _keep_scripts(evidence: Evidence, scripts: Scripts) -> None:
    for name in _SCRIPTS:
        setattr(evidence, name, getattr(scripts, name))
    evidence.verdict = evidence.verdict | {"log": evidence.verdict.get("log") or scripts.output}


def _preference(case: Finding | Failure) -> tuple[bool, int, str]:
    """Order the cases of one bug, so that the one which is kept does not depend on arrival."""
    return not case.minimized, case.size, case.digest


def _keep_origin(failure: Failure, signature: str, found: Finding | Relocation) -> None:
    failure.signature = signature
    failure.location = next(iter(found.locations), None)
    evidence = failure.evidence
    evidence.stage, evidence.locations = found.stage, list(found.locations)
    evidence.priority, evidence.priority_reason = found.priority, found.priority_reason
    failure.weight = found.weight
    ranking.update(failure)


def _add_trigger(
    session: Session, failure: Failure, backend: str, new: Finding | Sighting, is_own: bool = False
) -> None:
    """`is_own` says that it describes the stored case, and so is no other way to see the bug."""
    seen = {tag.name for tag in failure.tags if tag.facet == "seen_op"}
    failure.tags += [Tag(facet="seen_op", name=op) for op in set(new.ops) - seen]
    digest = _digest(new.trigger)
    stored = select(Trigger.id).where(Trigger.backend == backend, Trigger.digest == digest)
    count = session.scalar(select(func.count()).where(Trigger.failure_id == failure.id)) or 0
    if session.scalar(stored) is None and count < MAX_TRIGGERS:
        session.add(
            Trigger(
                failure_id=failure.id,
                backend=backend,
                identity=_digest(new.identity),
                digest=digest,
                text=new.trigger,
                title=None if is_own else new.title,
                source=None if is_own else new.source,
            )
        )


def _move(session: Session, failure: Failure, status: Status, why: str, version: str) -> None:
    failure.status = status
    _log(session, failure, status, why, version)


def _log(session: Session, failure: Failure, what: str, detail: str, version: str) -> None:
    session.add(Event(failure_id=failure.id, what=what, detail=detail, version=version))
    routine = select(Event.id).where(Event.failure_id == failure.id, Event.what.in_(_ROUTINE))
    oldest = routine.order_by(Event.id.desc()).offset(MAX_ROUTINE_EVENTS)
    session.execute(delete(Event).where(Event.id.in_(oldest)))


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()
