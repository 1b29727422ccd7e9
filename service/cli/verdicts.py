"""Presents a verdict as terminal output, as JSON and as an exit status."""

from dataclasses import asdict

from rich.padding import Padding
from rich.table import Table

from fuzzer.verdict import Difference, Outcome, Verdict
from service.cli.options import out
from service.escaping import inert as inert

CANNOT_JUDGE = 125  # the exit status at which `git bisect run` skips a commit
_COLOURS = {Outcome.PASS: "green", Outcome.FAIL: "red"}
_DIFFERENCES_SHOWN = 5
_LOG_HEAD, _LOG_TAIL = 8, 16  # lines: a crash shows its deepest frames first, and an error last


def exit_code(verdict: Verdict) -> int:
    return {Outcome.PASS: 0, Outcome.FAIL: 1}.get(verdict.outcome, CANNOT_JUDGE)


def verdict_json(verdict: Verdict) -> dict[str, object]:
    fields = asdict(verdict)
    return {"verdict": fields.pop("outcome"), **fields}


def print_verdict(verdict: Verdict) -> None:
    colour = _COLOURS.get(verdict.outcome, "yellow")
    heading = f"{verdict.outcome} ({verdict.kind})" if verdict.kind else str(verdict.outcome)
    out.print(heading, style=f"bold {colour}", end="")
    summaries = {difference.summary for difference in verdict.differences}
    is_printed_below = not verdict.explanation or verdict.explanation in summaries
    out.print("" if is_printed_below else f": {inert(verdict.explanation)}")
    for difference in verdict.differences[:_DIFFERENCES_SHOWN]:
        out.print(f"  {inert(difference.summary)}")
        if difference.elements:
            out.print(Padding(_side_by_side(difference), (0, 2), expand=False), soft_wrap=False)
    if (more := len(verdict.differences) - _DIFFERENCES_SHOWN) > 0:
        out.print(f"  and {more} more")
    if verdict.outcome is Outcome.FAIL and verdict.site:
        out.print(f"  site: {inert(verdict.site)}")
        lines = verdict.log.strip().splitlines()
        if len(lines) > _LOG_HEAD + _LOG_TAIL:
            lines[_LOG_HEAD:-_LOG_TAIL] = ["…"]
        for line in lines:
            out.print(f"  | {inert(line)}", style="dim")


def _side_by_side(difference: Difference) -> Table:
    table = Table("index", "expected", "actual", "allowed error", "", box=None)
    for column in table.columns:
        column.justify, column.overflow = "right", "fold"
    for element in difference.elements:
        cells = str(list(element.index)), element.expected, element.actual, element.allowed
        mark, style = ("wrong", "red") if element.wrong else ("", None)
        table.add_row(*cells, mark, style=style)
    return table
