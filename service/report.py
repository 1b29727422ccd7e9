"""Drafts a bug report in Markdown. Trackers refuse automated reports, so a person files it.

Text from a backend goes only into code spans and fences, where it cannot become markup, a link or
a mention.
"""

import re
from collections.abc import Iterator

from fuzzer.backends.spec import parse
from fuzzer.verdict import Difference, Kind
from service.escaping import inert_lines
from service.store.detail import Detail

MAX_SCRIPT_LINES = 100  # the longest reproducer that PyTorch's compiler maintainers accept
_LOG_LINES = 40

# Inductor's maintainers judge accuracy with their function `same`, against a float64 run.
_BASELINE = """\
from torch._dynamo.utils import same


def outputs(compiled=False, wide=False):
    torch.manual_seed(0)
    model = Model().to({device!r})
    torch.manual_seed(0)
    inputs = [x.to({device!r}) for x in get_inputs()]
    if wide:
        model = model.double()
        inputs = [x.double() if x.is_floating_point() else x for x in inputs]
    with torch.no_grad():
        return (torch.compile(model, fullgraph=True) if compiled else model)(*inputs)


print(same(outputs(), outputs(compiled=True), fp64_ref=outputs(wide=True), equal_nan=True))
"""


def draft(failure: Detail, script: str) -> str:
    return "\n\n".join(_paragraphs(failure, script)) + "\n"


def _paragraphs(failure: Detail, script: str) -> Iterator[str]:
    yield f"# {_code(failure.backend)}: {_code(failure.title)}"
    todo = "".join(f"- {item}\n" for item in _before_filing(failure, script))
    yield f"<!-- A draft. Before you file it:\n{todo}-->"

    yield "## Describe the bug"
    symptom = "disagrees with" if failure.kind.is_wrong_result else "fails, unlike"
    yield f"On the program below, {_code(failure.backend)} {symptom} eager PyTorch on the CPU."
    if failure.trigger:
        yield "The bug needs:"
        yield "\n".join(f"- {_code(need)}" for need in failure.trigger)
    if failure.stage:
        yield f"The first stage that fails is {_code(failure.stage)}."
    if failure.siblings:
        backends = ", ".join(_code(sibling.backend) for sibling in failure.siblings)
        yield f"That stage is PyTorch's own, and the same bug shows through {backends}."
    if failure.locations:
        yield "The code most likely at fault, the likeliest first:"
        yield "\n".join(f"- {_code(location)}" for location in failure.locations)
    if failure.rate < 1:
        yield f"It is intermittent: {failure.rate:.0%} of runs in a fresh process failed."

    yield "## To reproduce"
    yield "The script exits with 0 once the bug is fixed, and with 125 if it cannot run."
    yield _fence(script, "python")

    yield "## Expected and actual results"
    verdict = failure.verdict
    yield _fence("\n\n".join(map(_comparison, verdict.differences)) or verdict.explanation)
    if failure.kind in (Kind.VALUE, Kind.NONFINITE, Kind.MUTATION):
        yield (
            "The allowed error of each element covers rounding, as measured on this program."
            " Results that PyTorch leaves open, such as the index of a tie, are not compared."
        )
    if verdict.log:
        yield _fence("\n".join(verdict.log.splitlines()[-_LOG_LINES:]))

    if baseline := _baseline(failure):
        yield "## Float64 baseline"
        yield "Placed after `get_inputs()`, this prints False if the error is more than rounding."
        yield _fence(baseline, "python")

    yield "## Versions"
    yield _fence("\n".join(f"{name}: {value}" for name, value in failure.environment.items()))
    if failure.kernels:
        yield f"Kernels that ran: {', '.join(map(_code, failure.kernels))}."
    yield "Found and shrunk by the fuzzer torchdissent."


def _before_filing(failure: Detail, script: str) -> Iterator[str]:
    yield "Run the script on the latest build, and search the tracker for the same bug."
    if failure.upstream:
        yield "This failure is already linked to an upstream report."
    if failure.related:
        ids = ", ".join(str(other.id) for other in failure.related)
        yield f"Read the related failures, which one report may cover too: {ids}."
    if not failure.minimized:
        yield "Cut the program down: it did not shrink fully."
    if (lines := len(script.splitlines())) >= MAX_SCRIPT_LINES:
        yield f"Shorten the script: it has {lines} lines, and should have under {MAX_SCRIPT_LINES}."
    if _baseline(failure):
        yield "Run the float64 baseline, which nothing has run yet, and add what it prints."
    if parse(failure.backend).name == "inductor" and not failure.stage:
        yield "Name the first that fails of eager, aot_eager, aot_eager_decomp_partition, inductor."
    yield "File it yourself, and say in your own words why it matters."


def _baseline(failure: Detail) -> str | None:
    backend = parse(failure.backend)
    differences = failure.verdict.differences
    if backend.name == "inductor" and any(
        each.kind is Kind.VALUE and each.place.role == "output" for each in differences
    ):
        return _BASELINE.format(device=backend.settings.get("device", "cpu"))
    return None


def _comparison(difference: Difference) -> str:
    lines = [difference.summary]
    if difference.elements:
        rows = [("index", "expected", "actual", "allowed error", "")]
        rows += [("type", difference.expected_type, difference.actual_type, "", "")]
        rows += [
            (str(list(e.index)), e.expected, e.actual, e.allowed, "wrong" if e.wrong else "")
            for e in difference.elements
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["  ".join(map(str.rjust, row, widths)).rstrip() for row in rows]
    return "\n".join(lines)


def _code(text: str) -> str:
    text = " ".join(inert_lines(text).split())
    ticks = _ticks(text, least=1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"{ticks}{text}{ticks}"


def _fence(text: str, language: str = "text") -> str:
    text = inert_lines(text)
    ticks = _ticks(text, least=3)
    return f"{ticks}{language}\n{text.rstrip()}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    """Return a delimiter that is longer than any run of backticks in the text."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
