"""`dissent check --shrink`: find each bug that the user's model meets, and store it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from fuzzer.backends.base import UnavailableError
from fuzzer.jobs import Known
from fuzzer.run.runner import Runner
from fuzzer.sandbox.errors import Fault, Stopped
from fuzzer.subject import Subject
from fuzzer.verdict import Outcome, Verdict
from service.cli.check_stop import Stop
from service.cli.options import err
from service.escaping import inert
from strategies.errors import InputError

if TYPE_CHECKING:
    from fuzzer.capture.callsite import SourceLine
    from fuzzer.capture.diagnosis import Bug
    from fuzzer.capture.recorder import Gap
    from strategies.program.model import Program


@dataclass(frozen=True)
class Found:
    """One bug of a model. Its first four fields are None if no failure could be stored."""

    failure: int | None = None
    new: bool | None = None
    title: str | None = None
    nodes: int | None = None
    submodule: str | None = None
    submodule_class: str | None = None
    lines: tuple["SourceLine", ...] = ()
    minimized: bool | None = None
    accepted: bool = False
    not_shrunk: str | None = None  # why no failure was stored


@dataclass
class Shrunk:
    """What shrinking made of one model. It is empty for a model that does not fail."""

    found: list[Found] = field(default_factory=list)
    left_out: tuple["Gap", ...] | None = None
    incomplete: str | None = None  # why the model may have more bugs than these

    @property
    def is_accepted(self) -> bool:
        return bool(self.found) and all(x.accepted for x in self.found) and not self.incomplete

    def add(self, new: Found) -> None:
        """A failure that several lines of the model run into is listed once."""
        for i, old in enumerate(self.found):
            if new.failure is not None and new.failure == old.failure:
                self.found[i] = replace(old, lines=tuple(dict.fromkeys(old.lines + new.lines)))
                return
        self.found.append(new)


class Shrinker:
    """Holds the settings of `--shrink`. It refuses a bad --db before any time is spent."""

    def __init__(self, db: str, seconds: float | None, accepted: Sequence[str], stop: Stop) -> None:
        from service.cli.db_option import db_option
        from service.store.database import connect

        engine = connect(db)
        engine.dispose()
        self.db_option = db_option(db, engine)
        self._db, self._seconds, self._stop = db, seconds, stop
        self._accepted = {_as_typed(text): text for text in accepted}
        self._met: set[str] = set()

    @property
    def unmet(self) -> list[str]:
        """The accepted failures that no model has run into."""
        return [text for key, text in self._accepted.items() if key not in self._met]

    def shrink(self, runner: "Runner", model: str, subject: "Subject", verdict: Verdict) -> Shrunk:
        shrunk = Shrunk()
        if verdict.outcome is not Outcome.FAIL:
            return shrunk
        try:
            for bug in self._bugs(runner, subject, verdict, shrunk):
                shrunk.add(self._stored(bug, model, shrunk))
        except (UnavailableError, InputError) as error:
            shrunk.incomplete = str(error)
        except Fault as error:
            err.print(f"error: A fault in torchdissent:\n{error}")
            shrunk.incomplete = "torchdissent itself failed; the verdict stands"
        if not shrunk.found:
            shrunk.add(Found(not_shrunk=shrunk.incomplete))
        problems = (each.not_shrunk for each in shrunk.found if each.not_shrunk)
        shrunk.incomplete = shrunk.incomplete or next(problems, None)
        return shrunk

    def _bugs(
        self, runner: "Runner", subject: "Subject", verdict: Verdict, shrunk: Shrunk
    ) -> Iterator["Bug"]:
        """Yield the bugs, and note in `shrunk` what they leave open."""
        from fuzzer.capture.diagnosis import Diagnosis

        if runner.owner() is not runner:
            runner, name = runner.owner(), runner.build.filed_under
            verdict = runner.judge(subject)
            if verdict.outcome is not Outcome.FAIL:
                shrunk.incomplete = f"on {name}, which has the last word, it does not fail"
                return
        backend = runner.build.filed_under
        diagnosis = Diagnosis(runner, subject, lambda: self._known(backend), _Progress())
        try:
            with self._stop.armed(self._seconds):
                yield from diagnosis.bugs(verdict)
            shrunk.incomplete = diagnosis.doubt
        except Stopped:
            interrupted = self._stop.is_interrupted
            shrunk.incomplete = "it was interrupted" if interrupted else "--time ran out"
            err.print("  stopping, and keeping the best case so far", style="dim")
            yield from filter(None, [diagnosis.unfinished()])
        finally:
            shrunk.left_out = diagnosis.gaps

    def _known(self, backend: str) -> tuple["Known", ...]:
        """An unfinished failure is left out, so that it is shrunk again, and to the end."""
        from service.cli.session import reading
        from service.store import ledger, usage

        with reading(self._db) as session:
            unfinished = {failure.id for failure in usage.unfinished(session)}
            return tuple(x for x in ledger.known(session, backend) if x.failure not in unfinished)

    def _stored(self, bug: "Bug", model: str, shrunk: Shrunk) -> Found:
        from fuzzer.capture.callsite import place
        from service.cli.session import editing
        from service.store import ledger, queries, usage

        found = Found(submodule=bug.submodule, submodule_class=bug.cls, lines=bug.lines)
        with editing(self._db) as session:
            if bug.finding:
                id, new = ledger.record(session, bug.finding)
            elif bug.known:
                id, new = bug.known, False
                if all(each.failure != id for each in shrunk.found):
                    ledger.recur(session, {id: 1})
            else:
                return replace(found, not_shrunk=bug.problem)
            failure = queries.failure(session, id)
            if shrunk.incomplete and not failure.minimized:
                usage.record_unfinished(failure, model)
            else:
                usage.record_use(failure, model, place(bug.lines, bug.submodule))
                usage.supersede_unfinished(session, failure, model)
            matched = {str(failure.id), _as_typed(failure.title)} & self._accepted.keys()
            self._met |= matched
            return replace(
                found,
                failure=failure.id,
                new=new,
                title=failure.title,
                nodes=failure.nodes,
                minimized=failure.minimized,
                accepted=bool(matched),
            )


def _as_typed(text: str) -> str:
    """Return an id or a title in the form that any keyboard can type."""
    return " ".join(text.replace("…", "...").replace("→", "->").split()).removeprefix("#")


class _Progress:
    """Prints a line whenever there is something new to say."""

    def __init__(self) -> None:
        self._last = ""

    def __call__(self, program: "Program", submodule: str | None) -> None:
        line = f"{_counted(len(program.calls), 'operator')} on "
        line += _counted(program.elements, "element")
        line += f" in {inert(submodule)}" if submodule else ""
        if line != self._last:
            err.print(f"  {'captured' if submodule is None else 'shrinking'}: {line}", style="dim")
        self._last = line


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
