"""`dissent retest`."""

import shlex
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Annotated

from sqlalchemy.orm import Session
from typer import Argument, Exit

from fuzzer.backends import registry
from fuzzer.backends.spec import parse
from fuzzer.jobs import BuildInfo, Probe, Target
from fuzzer.results import Result, Retested
from fuzzer.sandbox import variables
from service.cli.options import DEFAULT_DB, Db, Json, err, out, parse_id, print_json
from service.cli.session import db_option, editing, reading
from service.cli.target import BackendNames
from service.cli.verdicts import CANNOT_JUDGE, print_variables
from service.daemon import retests
from service.daemon.worker import HaltError, LocalWorker, LostError
from service.escaping import inert
from service.store import ledger, queries
from strategies.errors import InputError

Ids = Annotated[
    list[int] | None,
    Argument(
        parser=parse_id,
        metavar="[ID]...",
        help="By default, every failure of the backends given, or of all.",
    ),
]


def retest(
    ids: Ids = None, backends: BackendNames = None, db: Db = DEFAULT_DB, as_json: Json = False
) -> None:
    """Run stored failures again, and mark them fixed or regressed."""
    named = [registry.canonical(backend) for backend in backends or []]
    with reading(db) as session:
        batches = _batches(session, ids or [], named)
    wanted = sum(map(len, batches.values()))
    for backend in [each for each in batches if each not in named and registry.is_users(each)]:
        skipped = batches.pop(backend)
        words = ["dissent", "retest", *map(str, skipped if ids else []), "-b", backend]
        command = shlex.join(words) + db_option(db)
        message = f"Code that a database names is not loaded. If you trust it: {command}"
        if ids:
            raise InputError(inert(message))
        err.print(inert(message))
    rows, doubts = [], 0
    for backend, batch in batches.items():
        with suppress(InputError):  # An unknown backend is reported when it is started.
            print_variables(variables.changing(registry.manifest(backend)))
        for id, report, build in rerun(db, Target(backend), batch):
            with editing(db) as session:
                failure, moved, doubt = ledger.retested(session, id, report, build)
            verdict = report.verdict
            fields = ("id", "title", "backend", "status", "version")
            row = {name: getattr(failure, name) for name in fields}
            rows.append(row | {"verdict": verdict.outcome, "kind": verdict.kind, "changed": moved})
            if doubt:
                doubts += 1
                err.print(inert(f"#{id} is not marked as fixed: {doubt}."))
            if not as_json:
                status = f"{'now' if moved else 'still'} {failure.status}"
                out.print(inert(f"#{failure.id}  {verdict.outcome}, {status}  {failure.title}"))
    if as_json:
        print_json(rows)
    elif not wanted:
        out.print("No failures to retest.")
    raise Exit(0 if len(rows) == wanted and not doubts else CANNOT_JUDGE)


def _batches(session: Session, ids: list[int], named: list[str]) -> dict[str, list[int]]:
    """Return the ids of the failures to run, by the backend to run them on."""
    chosen = [queries.failure(session, id) for id in ids] or ledger.distinct(session, named)
    batches: dict[str, list[int]] = {}
    for failure in dict.fromkeys(chosen):
        backend = failure.backend
        moved = [name for name in named if queries.has_moved(backend, name)]
        if named and backend not in named:
            if not moved:
                command = shlex.join(["dissent", "replay", str(failure.id), "-b", named[0]])
                there = [path for path in parse(backend).files if path.exists()]
                raise InputError(
                    f"#{failure.id} is a failure of {inert(backend)}, and only that backend can"
                    f" change its status.{' Its file is still there.' * bool(there)}"
                    f" To try it on another: {command}"
                )
            backend = moved[0]
        batches.setdefault(backend, []).append(failure.id)
    return batches


def rerun(
    db: str, target: Target, ids: list[int], *, describe: bool = True
) -> Iterator[tuple[int, Retested, BuildInfo]]:
    """Yield each failure's id, its report and the backend's build, or say why it cannot run.

    Without `describe`, a report has only its verdict, and no new location or script.
    """
    with closing(LocalWorker()) as worker:
        for id in ids:
            with reading(db) as session:
                stored = retests.stored(session, id)
            if not describe:
                stored = replace(stored, triggers=(), title=None)
            try:
                if not (probed := worker.run(Probe(target))).build:
                    why = probed.unavailable or probed.fault
                    err.print(inert(f"{target.backend} cannot run: {why}"))
                    return
                result = retests.run(worker, target, stored)
            except LostError as error:
                result = Result(unavailable=f"its worker {error}")
            except HaltError as error:
                result = Result(unavailable=str(error))
            if result.build and isinstance(result.report, Retested):
                yield id, result.report, result.build
            else:
                err.print(inert(f"#{id} was not retested: {result.unavailable or result.fault}"))
