"""`dissent import`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import ValidationError
from sqlalchemy import select
from sqlalchemy.orm import Session
from typer import Argument

from fuzzer.backends import registry
from fuzzer.backends.spec import parse
from service.cli.models import bytes_of
from service.cli.options import DEFAULT_DB, Db, Json, out, print_json
from service.cli.session import editing
from service.cli.target import BackendNames
from service.client import fetch_records
from service.store import joining, ledger, queries, triage
from service.store.database import connect_unchanged, using
from service.store.models import Failure
from service.store.records import Record, records
from strategies.errors import InputError

if TYPE_CHECKING:
    from fuzzer.case import Case

Sources = Annotated[
    list[str],
    Argument(metavar="SOURCE...", help="A database, a case file or folder, or a server's URL."),
]


def import_failures(
    sources: Sources, backends: BackendNames = None, db: Db = DEFAULT_DB, as_json: Json = False
) -> None:
    """Add the failures of other databases, case files or servers, with their triage.

    For a backend that is a file, -b says where that file is here. No backend is run.
    """
    named = [registry.canonical(backend) for backend in backends or []]
    batches = [each for source in sources for each in _read(source.strip())]
    counts: Counter[bool] = Counter()
    with editing(db, create=True) as session:
        for batch in batches:
            if isinstance(batch, list):
                counts += joining.join(session, batch, named)
            else:
                counts[_add_case(session, batch, named)] += 1
    if as_json:
        print_json({"new": counts[True], "known": counts[False]})
    else:
        out.print(f"New failures: {counts[True]:,}. Already here: {counts[False]:,}.")


def _read(source: str) -> Sequence["Case | list[Record]"]:
    """Read and check a whole source, before anything is written."""
    if re.match(r"(?i)https?://", source):
        return [_checked(fetch_records(source))]
    path = Path(source)
    if path.is_dir():
        if not (files := sorted(path.glob("*.json"))):
            raise InputError(f"The folder {source} holds no case file.")
        return [*map(_case, files)]
    if path.suffix.lower() == ".json":
        return [_case(path)]
    with using(connect_unchanged(source)) as engine, Session(engine) as session:
        return [_checked(records(session))]


def _checked(source: Iterable[Record]) -> list[Record]:
    from fuzzer.filing.foreign import require_readable

    try:
        found = list(source)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"])) or "list of failures"
        raise InputError(f"A source is damaged, or of another release: its {field}.") from None
    for record in found:
        try:
            parse(record.backend)
            triage.link(Failure(), record.upstream or "")
            require_readable(each.text for each in record.triggers)
        except InputError as error:
            raise InputError(f"Failure {record.id} of a source cannot be taken: {error}") from None
    return found


def _case(file: Path) -> "Case":
    from fuzzer.case import RECORDED, read_case

    case = read_case(bytes_of(file), str(file), foreign=True)
    if case.target.backend == RECORDED:
        raise InputError(f"{file} was recorded from a test, and is no failure. Give it to --like.")
    return case


def _add_case(session: Session, case: "Case", named: Sequence[str]) -> bool:
    """Return whether its failure is new."""
    from fuzzer.filing.foreign import finding_of

    backend = queries.local_name(session, case.target.backend, named)
    found = finding_of(case, backend, ledger.known(session, backend))
    if isinstance(found, int):
        return False
    twins = select(Failure.id).filter_by(backend=backend, digest=found.digest)
    if session.scalar(twins.limit(1)) or ledger.is_stored(session, found):
        return False
    return ledger.record(session, found)[1]
