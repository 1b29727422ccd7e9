"""`dissent check --shrink`: find where the user's model fails, and store that as a failure."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fuzzer.backends.base import UnavailableError
from fuzzer.verdict import Outcome, Verdict
from service.cli.options import err, out
from service.cli.verdicts import inert

if TYPE_CHECKING:
    from fuzzer.capture.diagnosis import Diagnosis
    from fuzzer.capture.recorder import Gap
    from fuzzer.run.runner import Runner
    from fuzzer.subject import Subject
    from strategies.program.model import Program

Shrink = Annotated[
    bool,
    Option("--shrink", help="Shrink a model that fails, name the submodule, and store a failure."),
]
_GAPS_SHOWN = 8


@dataclass(frozen=True)
class Store:
    db: str
    option: str  # that names it in a command


@dataclass(frozen=True)
class Shrunk:
    """All is None for a model that does not fail."""

    failure: int | None = None
    new: bool | None = None
    title: str | None = None
    nodes: int | None = None
    submodule: str | None = None
    submodule_class: str | None = None
    left_out: tuple["Gap", ...] | None = None
    not_shrunk: str | None = None  # why


def prepared(db: str) -> Store:
    """Refuses a bad --db before any time is spent."""
    from service.cli.db_option import db_option
    from service.store.database import connect

    engine = connect(db)
    engine.dispose()
    return Store(db, db_option(db, engine))


def shrunk(store: Store, runner: "Runner", subject: "Subject", verdict: Verdict) -> Shrunk:
    from fuzzer.capture.diagnosis import diagnose
    from fuzzer.run.runner import Fault
    from service.cli.session import reading
    from service.store import ledger

    if verdict.outcome is not Outcome.FAIL:
        return Shrunk()
    with reading(store.db) as session:
        known = ledger.known(session, runner.build.filed_under)
    try:
        with redirect_stdout(sys.stderr):  # the model may print
            diagnosis = diagnose(runner, subject, verdict, known, _Progress())
    except UnavailableError as error:
        return Shrunk(not_shrunk=str(error))
    except Fault as error:
        err.print(f"error: A fault in torchdissent:\n{error}")
        return Shrunk(not_shrunk="torchdissent itself failed; the verdict stands")
    return _stored(store, diagnosis)


def _stored(store: Store, diagnosis: "Diagnosis") -> Shrunk:
    from service.cli.session import editing
    from service.store import ledger, queries

    place = diagnosis.submodule, diagnosis.cls, diagnosis.gaps
    with editing(store.db) as session:
        if diagnosis.finding:
            id, new = ledger.record(session, diagnosis.finding)
        elif diagnosis.known:
            id, new = diagnosis.known, False
            ledger.recur(session, {id: 1})
        else:
            return Shrunk(None, None, None, None, *place, diagnosis.problem)
        failure = queries.failure(session, id)
        return Shrunk(failure.id, new, failure.title, failure.nodes, *place)


class _Progress:
    """A line whenever there is something new to say."""

    def __init__(self) -> None:
        self._last = ""

    def __call__(self, program: "Program", submodule: str) -> None:
        elements = sum(leaf.storage.size for leaf in program.leaves)
        line = f"{_counted(len(program.calls), 'operator')} on {_counted(elements, 'element')}"
        line += f" in {inert(submodule)}" if submodule else ""
        if line != self._last:
            err.print(f"  {'shrinking' if self._last else 'captured'}: {line}", style="dim")
        self._last = line


def print_shrunk(shrunk: Shrunk, store: Store) -> None:
    gaps = shrunk.left_out or ()
    for gap in gaps[:_GAPS_SHOWN]:
        out.print(inert(f"  left out: {gap.operator} in {_place(gap.submodule)}: {gap.reason}"))
    if gaps[_GAPS_SHOWN:]:
        out.print(f"  and {len(gaps) - _GAPS_SHOWN} more, which --json lists")
    if shrunk.submodule is not None:
        out.print(
            inert(f"  submodule at fault: {_place(shrunk.submodule)} ({shrunk.submodule_class})")
        )
    if shrunk.not_shrunk:
        out.print(inert(f"  not shrunk: {shrunk.not_shrunk}"))
    if shrunk.failure is None:
        return
    heading = f"  {'new' if shrunk.new else 'known'} failure {shrunk.failure}: {shrunk.title}"
    out.print(inert(heading), style="bold")
    out.print(f"  Its script:  dissent show {shrunk.failure} --format py{store.option}")


def _place(submodule: str) -> str:
    return submodule or "the model itself"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
