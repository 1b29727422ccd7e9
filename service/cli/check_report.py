"""The result of checking one model, as an exit status, as JSON and as terminal output."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING

from fuzzer.verdict import Outcome, Verdict
from service.cli import verdicts
from service.cli.options import out
from service.escaping import inert

if TYPE_CHECKING:
    from fuzzer.capture.callsite import SourceLine
    from fuzzer.capture.recorder import Gap

BAD_INPUT = 2
_GAPS_SHOWN, _LINES_SHOWN = 8, 4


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
        """Add a bug. A failure that several lines of the model run into is listed once."""
        for i, old in enumerate(self.found):
            if new.failure is not None and new.failure == old.failure:
                self.found[i] = replace(old, lines=tuple(dict.fromkeys(old.lines + new.lines)))
                return
        self.found.append(new)


@dataclass
class Checked:
    """The result of checking one model: either a verdict or an error."""

    file: str
    backend: str
    verdict: Verdict | None = None
    error: str | None = None
    is_bad_input: bool = False
    rate: float | None = None  # the share of fresh runs that failed, if the first one did
    stage: str | None = None
    threads: int | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    shrunk: Shrunk | None = None  # with --shrink
    seconds: float = 0

    @property
    def is_accepted(self) -> bool:
        return bool(self.shrunk and self.shrunk.is_accepted)

    @property
    def exit_code(self) -> int:
        if self.verdict is None:
            return BAD_INPUT if self.is_bad_input else verdicts.CANNOT_JUDGE
        code = 0 if self.is_accepted else verdicts.exit_code(self.verdict)
        return verdicts.CANNOT_JUDGE if code == 0 and self.verdict.unjudged else code


def checked_json(checked: Checked) -> dict[str, object]:
    line: dict[str, object] = {"file": checked.file, "backend": checked.backend}
    if checked.verdict is None:
        return line | {"verdict": None, "kind": None, "error": checked.error, "outputs": []}
    line |= verdicts.verdict_json(checked.verdict) | {"rate": checked.rate, "stage": checked.stage}
    line |= {"threads": checked.threads, "variables": checked.variables}
    if (shrunk := checked.shrunk) is None:
        return line
    stored = [each for each in shrunk.found if each.failure is not None]
    return line | {
        **asdict(next(iter(stored or shrunk.found), Found())),
        "accepted": shrunk.is_accepted,
        "left_out": shrunk.left_out and [asdict(gap) for gap in shrunk.left_out],
        "failures": [asdict(each) for each in stored],
        "incomplete": shrunk.incomplete,
    }


def print_checked(checked: Checked) -> None:
    assert checked.verdict
    out.print(f"{inert(checked.file)}: ", end="")
    verdicts.print_verdict(checked.verdict)
    verdicts.print_outputs(checked.verdict.outputs)
    verdicts.print_rate(checked.rate)
    if checked.verdict.site in ("timeout", "memory"):
        out.print(f"  If the model is just large, raise --{checked.verdict.site}.")
    if checked.stage:
        out.print(f"  stage at fault: {checked.stage}")


def shrunk_lines(checked: Checked, db_option: str = "") -> Iterator[str]:
    """Yield the lines that describe what shrinking has found."""
    shrunk = checked.shrunk
    if not (shrunk and checked.verdict and checked.verdict.outcome is Outcome.FAIL):
        return
    gaps = shrunk.left_out or ()
    for gap in gaps[:_GAPS_SHOWN]:
        yield f"left out: {gap.operator} in {_submodule(gap.submodule)}: {gap.reason}"
    if gaps[_GAPS_SHOWN:]:
        yield f"and {len(gaps) - _GAPS_SHOWN} more, which --json lists"
    for found in shrunk.found:
        yield from _found_lines(found, db_option)
    if not shrunk.incomplete:
        yield "With these calls computed in eager, the rest of the captured model passes."
    elif any(found.not_shrunk != shrunk.incomplete for found in shrunk.found):
        yield f"There may be more bugs, because {shrunk.incomplete}"


def _found_lines(found: Found, db_option: str) -> Iterator[str]:
    if found.failure is None:
        yield f"not shrunk: {found.not_shrunk}"
    else:
        age = "accepted" if found.accepted else "new" if found.new else "known"
        unfinished = "" if found.minimized else " (not fully shrunk)"
        yield f"{age} failure {found.failure}: {found.title}{unfinished}"
    for line in found.lines[:_LINES_SHOWN]:
        yield f"  at {line}: {line.code}"
    if found.lines[_LINES_SHOWN:]:
        yield f"  and {len(found.lines) - _LINES_SHOWN} more lines, which --json lists"
    if found.submodule or (found.submodule is not None and not found.lines):
        yield f"  submodule at fault: {_submodule(found.submodule)} ({found.submodule_class})"
    if found.failure is not None:
        yield f"  Its script:  dissent show {found.failure} --format short{db_option}"


def _submodule(path: str) -> str:
    return path or "the model's own forward"
