"""`dissent replay`."""

import os
import shlex
import sys
from collections.abc import Collection, Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fuzzer.backends import registry
from fuzzer.backends.base import UnavailableError
from fuzzer.backends.spec import Spec, parse
from fuzzer.jobs import MAX_CASE_BYTES
from fuzzer.run.confirmation import confirm
from fuzzer.run.runner import Runner
from fuzzer.sandbox.errors import Fault
from fuzzer.sandbox.messages import Options
from service.cli import verdicts
from service.cli.interpreter import switch_interpreter
from service.cli.options import DEFAULT_DB, Db, Json, err, out, print_json
from service.cli.target import OptionalBackendName, parse_duration, parse_size, threads_of
from service.escaping import inert
from strategies.errors import InputError

if TYPE_CHECKING:
    from fuzzer.case import Case

Where = Annotated[
    str,
    Argument(
        metavar="ID|CASE.json|URL", help="A failure here, a case file, or either on a server."
    ),
]
_LIMIT_HELP = "By default, the limit recorded in the case."
Timeout = Annotated[float | None, Option(parser=parse_duration, metavar="TIME", help=_LIMIT_HELP)]
Memory = Annotated[int | None, Option(parser=parse_size, metavar="SIZE", help=_LIMIT_HELP)]
Threads = Annotated[
    int | None,
    Option(min=1, max=1024, metavar="N", help="By default, the count recorded in the case."),
]


def replay(
    where: Where,
    backend: OptionalBackendName = None,
    timeout: Timeout = None,
    memory: Memory = None,
    threads: Threads = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Run a stored case on this machine.

    Exits 0 on a pass, 1 on a failure, 2 on bad input, and 125 if it cannot be judged here.
    """
    switch_interpreter(backend)
    where = where.strip()
    text, same_db = _fetch(where, db)

    from fuzzer.case import read_case
    from fuzzer.run.packing import subject_of

    name = f"Failure {where}" if _is_id(where) else "The case" if "://" in where else where
    case = read_case(text, name, foreign=not _is_id(where))
    if backend is None and registry.is_users(case.target.backend):
        command = shlex.join(["dissent", "replay", where, "-b", case.target.backend]) + same_db
        raise InputError(inert(f"Code that a case names is not loaded. If you trust it: {command}"))
    threads = threads_of(backend or case.target.backend, threads)
    target = replace(
        case.target,
        backend=registry.canonical(backend or case.target.backend),
        timeout=timeout or case.target.timeout,
        memory=memory or case.target.memory,
        threads=threads or case.target.threads,
    )
    overridden = registry.pinned(backend or "") | ({"threads"} if threads else set())
    try:
        with Runner(target) as runner, redirect_stdout(sys.stderr):
            verdicts.print_variables(runner.variables)
            options = _options(case, runner, overridden)
            subject = replace(subject_of(case.program), options=options)
            verdict, rate = confirm(runner, subject, runs=1 if case.rate == 1 else 8)
            changes = _changes(case.environment, runner.build.environment)
    except (UnavailableError, Fault) as error:
        prefix = "a fault in torchdissent: " if type(error) is Fault else ""
        err.print(f"error: {prefix}{error}")
        if json:
            print_json(
                {"backend": target.backend, "verdict": None, "kind": None, "error": str(error)}
            )
        raise Exit(verdicts.CANNOT_JUDGE) from None
    if json:
        extra = {"rate": rate, "recorded_kind": case.kind, "environment_changes": changes}
        how = {"threads": target.threads, "options": dict(options), "variables": runner.variables}
        print_json({"backend": target.backend, **verdicts.verdict_json(verdict), **extra, **how})
    else:
        out.print(subject.source)
        settings = {"threads": target.threads} if target.threads != 1 else {}
        spelled = str(Spec("", {**settings, **dict(options)}))
        out.print(inert(f"{target.backend}{spelled}: "), end="")
        verdicts.print_verdict(verdict)
        verdicts.print_rate(rate)
        if verdict.kind != case.kind:
            out.print(f"It was recorded as a failure of kind {case.kind}.")
        for name, (there, here) in changes.items():
            out.print(inert(f"{name} differs: {here} here, and {there} where it was recorded"))
    raise Exit(verdicts.exit_code(verdict))


def _options(case: "Case", runner: Runner, overridden: Collection[str]) -> Options:
    """Return the case's options that still apply. Another backend gets only those that it has."""
    is_own = parse(runner.target.backend).name == parse(case.target.backend).name
    offered = {(option.name, value) for option in runner.options for value in option.values}
    kept = (option for option in case.program.options if option[0] not in overridden)
    return tuple(option for option in kept if is_own or option in offered)


def _is_id(where: str) -> bool:
    return where.removeprefix("#").isdecimal() and len(where) < 20


def _fetch(where: str, db: str) -> tuple[str | bytes, str]:
    """Return the text of the case, and the --db option that a command needs to find it."""
    if "://" in where:
        from service.client import fetch_case

        return fetch_case(where), ""
    if _is_id(where):
        from service.cli.session import db_option, reading
        from service.store import queries

        with reading(db) as session:
            failure = queries.failure(session, int(where.removeprefix("#")))
            return failure.evidence.case, db_option(db)
    if where.endswith(".py"):
        raise InputError(f"{where} is a script: run it with python, or give it to `dissent check`.")
    try:
        # Path.expanduser would raise an error for a name such as `~case.json`.
        with Path(os.path.expanduser(where)).open("rb") as file:  # noqa: PTH111
            return file.read(MAX_CASE_BYTES + 1), ""
    except OSError as error:
        raise InputError(
            f"Cannot read {where}: {error.strerror}. Give a failure's id, a case file or a URL."
        ) from None


def _changes(there: Mapping[str, str], here: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    return {name: (old, here[name]) for name, old in there.items() if here.get(name, old) != old}
