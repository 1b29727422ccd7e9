"""`dissent retest`."""

import shlex
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from fuzzer.jobs import Probe, Scripts, Target
from fuzzer.sandbox import variables
from service.cli.options import DEFAULT_DB, Db, Json, err, out, print_json
from service.cli.target import BackendNames
from service.cli.verdicts import CANNOT_JUDGE, inert, print_variables
from strategies.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from fuzzer.verdict import Verdict
    from service.store.models import Failure

Ids = Annotated[
    list[int] | None,
    Argument(metavar="[ID]...", help="By default, every failure of the backends given, or of all."),
]


def retest(
    ids: Ids = None, backends: BackendNames = None, db: Db = DEFAULT_DB, as_json: Json = False
) -> None:
    """Run stored failures again, and mark them fixed or regressed."""
    from fuzzer.backends import registry
    from service.cli.db_option import db_option
    from service.cli.session import reading

    named = [registry.canonical(backend) for backend in backends or []]
    with reading(db) as session:
        batches = _batches(session, ids or [], named)
        option = db_option(db, session.get_bind().engine)
    wanted = sum(map(len, batches.values()))
    for backend in [each for each in batches if each not in named and registry.is_users(each)]:
        skipped = batches.pop(backend)
        command = shlex.join(
            ["dissent", "retest", *map(str, skipped if ids else []), "-b", backend]
        )
        message = f"Code that a database names is not loaded. If you trust it: {command}{option}"
        if ids:
            raise InputError(inert(message))
        err.print(inert(message))
    rows = []
    for backend, batch in batches.items():
        with suppress(InputError):  # An unknown backend is reported when it is started.
            print_variables(variables.changing(registry.manifest(backend)))
        for failure, verdict, moved in _run(db, Target(backend), batch):
            fields = ("id", "title", "backend", "status", "version")
            row = {name: getattr(failure, name) for name in fields}
            rows.append(row | {"verdict": verdict.outcome, "kind": verdict.kind, "changed": moved})
            if not as_json:
                status = f"{'now' if moved else 'still'} {failure.status}"
                out.print(inert(f"#{failure.id}  {verdict.outcome}, {status}  {failure.title}"))
    if as_json:
        print_json(rows)
    elif not wanted:
        out.print("No failures to retest.")
    raise Exit(0 if len(rows) == wanted else CANNOT_JUDGE)


def _batches(session: "Session", ids: list[int], named: list[str]) -> dict[str, list[int]]:
    """Return the ids of the failures to run, by the backend to run them on."""
    from service.store import ledger, queries

    chosen = [queries.failure(session, id) for id in ids] or ledger.distinct(session, named)
    batches: dict[str, list[int]] = {}
    for failure in dict.fromkeys(chosen):
        backend = failure.backend
        if named and backend not in named:
            if not (len(named) == 1 and _may_have_moved(backend, named[0])):
                command = shlex.join(["dissent", "replay", str(failure.id), "-b", named[0]])
                raise InputError(
                    f"#{failure.id} is a failure of {inert(backend)}, and only that backend can"
                    f" change its status. To try it on another: {command}"
                )
            backend = named[0]  # the user's file has moved
        batches.setdefault(backend, []).append(failure.id)
    return batches


def _may_have_moved(stored: str, named: str) -> bool:
    """Return whether both are the user's code, and run in the same interpreter."""
    from fuzzer.backends.registry import loads_users_code
    from fuzzer.backends.spec import parse

    interpreters = {parse(backend).settings.get("python") for backend in (stored, named)}
    return len(interpreters) == 1 and loads_users_code(stored) and loads_users_code(named)


def _run(db: str, target: Target, ids: list[int]) -> Iterator[tuple["Failure", "Verdict", bool]]:
    """Retest each failure and store the result. One that cannot run is left unchanged."""
    from service.cli.session import editing
    from service.store import ledger

    for id, verdict, version, scripts in rerun(db, target, ids, with_scripts=True):
        with editing(db) as session:
            if scripts:
                ledger.rewrite_scripts(session, id, scripts)
            failure, moved = ledger.retested(session, id, verdict, version)
        yield failure, verdict, moved


def rerun(
    db: str, target: Target, ids: list[int], with_scripts: bool = False
) -> Iterator[tuple[int, "Verdict", str, Scripts | None]]:
    """Yield each failure's id, its verdict and the backend's version, or say why it cannot run.

    `with_scripts` also yields new scripts for a failure whose stored ones have never been run.
    """
    from service.cli.session import reading
    from service.daemon import retest
    from service.daemon.worker import HaltError, LocalWorker, LostError
    from service.store.models import Failure

    with closing(LocalWorker()) as worker:
        for id in ids:
            with reading(db) as session:
                failure = session.get_one(Failure, id)
                evidence, title = failure.evidence, failure.title if with_scripts else ""
            try:
                result = worker.run(Probe(target))
                if not (build := result.build):
                    cause = result.unavailable or "".join(result.faults)
                    err.print(inert(f"{target.backend} cannot run: {cause}"))
                    return
                result = retest.retest(worker, target, evidence, title)
            except (HaltError, LostError) as error:
                cause = f"its worker {error}" if isinstance(error, LostError) else str(error)
                err.print(inert(f"#{id} was not retested: {cause}"))
                continue
            if result.verdict is None:
                cause = result.unavailable or "".join(result.faults)
                err.print(inert(f"#{id} was not retested: {cause}"))
                continue
            yield id, result.verdict, build.version, result.scripts
