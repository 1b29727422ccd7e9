"""`dissent check --junit`: the report that CI systems read, with one test case for each model."""

import os
import re
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fuzzer.verdict import Verdict
from service.cli.check_report import Checked, shrunk_lines
from service.cli.command import Command
from service.escaping import inert_lines
from strategies.errors import InputError

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class ReportingCommand(Command):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Replace an earlier report first of all, so that no error leaves a passing one behind."""
        scan = ArgumentParser(add_help=False, allow_abbrev=False)
        scan.add_argument("--junit", nargs="?", type=Path)
        if file := scan.parse_known_args(args)[0].junit:
            _require_replaceable(file)
            write_error(file, "dissent check did not start: its command line is wrong.")
        return super().parse_args(ctx, args)


def write_error(file: Path, message: str) -> None:
    write_junit(file, [Checked("command line", "dissent", error=message)])


def _require_replaceable(file: Path) -> None:
    is_other = file.suffix == ".py"
    if file.is_file() and os.access(file, os.R_OK):
        with file.open("rb") as stream:
            is_other |= stream.read(64).lstrip()[:1] not in (b"", b"<")
    if is_other:
        raise InputError(f"--junit would overwrite {file}, which is no report. Name an XML file.")


def write_junit(file: Path, results: Sequence[Checked]) -> None:
    suite = Element("testsuite", name="dissent check", tests=str(len(results)))
    suite.extend(map(_case, results))
    for count, tag in _COUNTS.items():
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("time", f"{sum(each.seconds for each in results):.3f}")
    root = Element("testsuites")
    root.append(suite)
    indent(root)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(tostring(root, "utf-8", xml_declaration=True) + b"\n")
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None


def _case(checked: Checked) -> Element:
    names = {"classname": _text(checked.backend), "name": _text(checked.file)}
    case = Element("testcase", names, time=f"{checked.seconds:.3f}")
    verdict = checked.verdict
    if verdict is None:
        SubElement(case, "error", message=_text(checked.error or ""))
        return case
    if checked.exit_code or checked.is_accepted:
        # An accepted failure is shown as skipped, as pytest shows an expected one.
        tag = {0: "skipped", 1: "failure"}.get(checked.exit_code, "error")
        kind = "accepted" if tag == "skipped" else str(verdict.kind or verdict.outcome)
        problem = SubElement(case, tag, type=kind, message=_text(verdict.explanation))
        summaries = (difference.summary for difference in verdict.differences)
        problem.text = _text("\n".join([*summaries, *shrunk_lines(checked), verdict.log]).strip())
    if verdict.outputs:
        SubElement(case, "system-out").text = _text(_errors(verdict))
    return case


def _errors(verdict: Verdict) -> str:
    return "\n".join(
        f"{each.name}: {each.compared} of {each.elements} elements compared, "
        f"max abs error {each.max_abs_error}, max rel error {each.max_rel_error}"
        for each in verdict.outputs
    )


def _text(text: str) -> str:
    """XML cannot hold control characters or these two, even as entities."""
    return re.sub("[\ufffe\uffff]", "\ufffd", inert_lines(text))
