"""Presents a verdict as terminal output, as JSON and as an exit status."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from rich.padding import Padding
from rich.table import Table

from fuzzer.sandbox.variables import spelled
from fuzzer.verdict import Difference, Outcome, OutputSummary, Verdict
from service.cli.options import err, out
from service.escaping import inert

CANNOT_JUDGE = 125  # the exit status at which `git bisect run` skips a commit
_COLOURS = {Outcome.PASS: "green", Outcome.FAIL: "red"}
_DIFFERENCES_SHOWN = 3
_OUTPUTS_SHOWN = 8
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
    if verdict.remark:
        out.print(f"  {inert(verdict.remark)}")
    for difference in verdict.differences[:_DIFFERENCES_SHOWN]:
        out.print(f"  {inert(difference.summary)}")
        if difference.elements:
            out.print(Padding(_side_by_side(difference), (0, 2), expand=False), soft_wrap=False)
    if (more := len(verdict.differences) - _DIFFERENCES_SHOWN) > 0:
        out.print(f"  and {more} more")
    if verdict.outcome is Outcome.FAIL and verdict.site:
        out.print(f"  site: {inert(verdict.site)}")
        _print_log(verdict.log)
    elif verdict.outcome is Outcome.UNSUPPORTED and verdict.log not in verdict.explanation:
        _print_log(verdict.log)  # A refusal often goes on to say what to do about it.


def print_rate(rate: float | None) -> None:
    """Say so if only some of the runs failed."""
    if rate and rate < 1:
        out.print(f"  It is intermittent: {rate:.0%} of the runs in a fresh process failed.")


def print_outputs(outputs: Sequence[OutputSummary]) -> None:
    """Print how far each output is from eager's. Of many, the unjudged and the worst are shown."""
    if not outputs:
        return
    by_interest = sorted(outputs[1:], key=lambda x: (not x.unjudged, -(x.max_abs_error or 0)))
    shown = {id(output) for output in (outputs[0], *by_interest[: _OUTPUTS_SHOWN - 1])}
    table = Table("output", "compared", "max abs error", "max rel error", box=None)
    for column in table.columns:
        column.justify, column.overflow = "right", "fold"
    table.columns[0].justify = "left"
    for output in (output for output in outputs if id(output) in shown):
        errors = output.max_abs_error, output.max_rel_error
        cells = ("-" if error is None else f"{error:.3g}" for error in errors)
        table.add_row(inert(output.name), f"{output.compared:,} of {output.elements:,}", *cells)
    out.print(Padding(table, (0, 1), expand=False), soft_wrap=False)
    if (more := len(outputs) - len(shown)) > 0:
        out.print(f"  and {more} more, which --json lists")


def print_variables(variables: Mapping[str, str]) -> None:
    if variables:
        err.print(inert(f"These variables change the backend: {spelled(variables)}"))


def _print_log(log: str) -> None:
    lines = log.strip().splitlines()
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
