"""What campaigns have learned of each version of each backend."""

from sqlalchemy import delete, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from service.store.models import Build, Covered, SourceFile, now
from strategies.coverage import Coverage, Tally

MAX_BUILDS = 5  # of one backend


def coverage(session: Session, backend: str, version: str) -> Coverage:
    columns = [Covered.__table__.c[name] for name in ("op", "fact", *Tally._fields)]
    rows = select(*columns).join(Build).where(Build.backend == backend, Build.version == version)
    return {(op, fact): Tally(*counts) for op, fact, *counts in session.execute(rows)}


def used(session: Session, backend: str, version: str) -> Build:
    """Return a build, which may be new, and forget those that have been unused for longest."""
    build = session.scalar(select(Build).filter_by(backend=backend, version=version))
    build = build or Build(backend=backend, version=version)
    build.last_used = now()
    session.add(build)
    session.flush()
    newest_first = select(Build.id).filter_by(backend=backend).order_by(Build.last_used.desc())
    if old := session.scalars(newest_first.offset(MAX_BUILDS)).all():
        session.execute(delete(Covered).where(Covered.build_id.in_(old)))
        session.execute(delete(SourceFile).where(SourceFile.build_id.in_(old)))
        session.execute(delete(Build).where(Build.id.in_(old)))
    return build


def add(session: Session, backend: str, version: str, more: Coverage) -> None:
    """Add to the stored tallies."""
    build = used(session, backend, version)
    connection = session.connection()
    insert = (sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert)(Covered)
    sums = {name: Covered.__table__.c[name] + insert.excluded[name] for name in Tally._fields}
    upsert = insert.on_conflict_do_update(index_elements=["build_id", "op", "fact"], set_=sums)
    rows = [
        {"build_id": build.id, "op": op, "fact": fact, **tally._asdict()}
        for (op, fact), tally in more.items()
    ]
    if rows:
        connection.execute(upsert, rows)
