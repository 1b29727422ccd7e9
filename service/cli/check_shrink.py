"""`dissent check --shrink`: find each bug that the user's model meets, and store it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fuzzer.backends.base import UnavailableError
from fuzzer.capture.callsite import place
from fuzzer.capture.diagnosis import Bug, Diagnosis
from fuzzer.jobs import Known
from fuzzer.run.runner import Runner
from fuzzer.sandbox.errors import Fault, Stopped
from fuzzer.subject import Subject
from fuzzer.verdict import Outcome, Verdict
from service.cli.check_report import Found, Shrunk
from service.cli.check_stop import Stop
from service.cli.options import counted, err
from service.cli.session import db_option, editing, reading
from service.escaping import inert
from service.store import acceptance
from strategies.errors import InputError
from strategies.program.model import Program


class Shrinker:
    """Holds the settings of `--shrink`. It refuses a bad --db before any time is spent."""

    def __init__(self, db: str, seconds: float | None, accepted: Sequence[str], stop: Stop) -> None:
        with reading(db, create=True) as session:
            self.accepted = acceptance.Accepted(session, accepted)
        self.db_option = db_option(db)
        self._db, self._seconds, self._stop = db, seconds, stop

    def shrink(self, runner: Runner, model: str, subject: Subject, verdict: Verdict) -> Shrunk:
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
        self, runner: Runner, subject: Subject, verdict: Verdict, shrunk: Shrunk
    ) -> Iterator[Bug]:
        """Yield the bugs, and note in `shrunk` what was left out and why there may be more."""
        owner, backend = runner.owner(), runner.build.filed_under
        if owner is not runner and (verdict := owner.judge(subject)).outcome is not Outcome.FAIL:
            shrunk.incomplete = f"on {backend}, which has the last word, it does not fail"
            return
        diagnosis = Diagnosis(owner, subject, lambda: self._known(backend), _Progress())
        try:
            with self._stop.armed(self._seconds):
                yield from diagnosis.bugs(verdict)
                shrunk.incomplete = diagnosis.doubt
                if shrunk.is_accepted:
                    shrunk.incomplete = diagnosis.unexplained()
        except Stopped:
            interrupted = self._stop.is_interrupted
            shrunk.incomplete = "it was interrupted" if interrupted else "--time ran out"
            err.print("  stopping, and keeping the best case so far", style="dim")
            yield from filter(None, [diagnosis.unfinished()])
        finally:
            shrunk.left_out = diagnosis.gaps

    def _known(self, backend: str) -> tuple[Known, ...]:
        with reading(self._db) as session:
            return acceptance.known(session, backend)

    def _stored(self, bug: Bug, model: str, shrunk: Shrunk) -> Found:
        found = Found(submodule=bug.submodule, submodule_class=bug.cls, lines=bug.lines)
        if not (which := bug.finding or bug.known):
            return replace(found, not_shrunk=bug.problem)
        with editing(self._db) as session:
            failure, is_new = acceptance.record(
                session,
                which,
                model,
                place(bug.lines, bug.submodule),
                is_repeat=any(each.failure == bug.known for each in shrunk.found),
                was_stopped=bool(shrunk.incomplete),
            )
            return replace(
                found,
                failure=failure.id,
                new=is_new,
                title=failure.title,
                nodes=failure.nodes,
                minimized=failure.minimized,
                accepted=self.accepted.includes(failure),
            )


class _Progress:
    """Prints the size of the program whenever it changes."""

    def __init__(self) -> None:
        self._last = ""

    def __call__(self, program: Program, submodule: str | None) -> None:
        calls, elements = len(program.calls), program.elements
        line = f"{counted(calls, 'operator')} on {counted(elements, 'element')}"
        line += f" in {inert(submodule)}" if submodule else ""
        if line != self._last:
            err.print(f"  {'captured' if submodule is None else 'shrinking'}: {line}", style="dim")
        self._last = line
