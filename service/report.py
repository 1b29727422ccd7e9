"""Writes a bug report in Markdown. Trackers refuse automated reports, so a person files it.

Text from a backend goes only into code spans and fences, where it cannot become markup, a link or
a mention. Nothing in a report names a folder of this machine or a function of ours.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath

from fuzzer.backends import registry
from fuzzer.backends.spec import Spec, parse
from fuzzer.findings import ScriptStatus
from fuzzer.sandbox.variables import CHECKSUM
from fuzzer.verdict import Difference, Kind
from service import trackers
from service.escaping import inert_lines
from service.store.detail import Detail
from service.store.models import Evidence
from strategies.errors import InputError

MAX_SCRIPT_LINES = 100  # the longest reproducer that PyTorch's compiler maintainers accept
# The stages of `torch.compile` in order, each with the `backend=` that stops after it.
ABLATION = {
    "dynamo": "eager",
    "aot": "aot_eager",
    "decompositions": "aot_eager_decomp_partition",
    "inductor": "inductor",
}
_PASSES = "graph-passes"
_LOG_LINES = 40
_SYMPTOMS = {
    Kind.DTYPE: "returns a different dtype than in eager PyTorch",
    Kind.SHAPE: "returns a different shape than in eager PyTorch",
    Kind.STRUCTURE: "returns a different number or nesting of outputs than in eager PyTorch",
    Kind.NONFINITE: "handles NaN or Inf differently than in eager PyTorch",
    Kind.MUTATION: "leaves an input or a buffer in a different state than in eager PyTorch",
    Kind.ALIAS: "returns tensors that share memory differently than in eager PyTorch",
    Kind.UNCHECKED: "returns a result",
    Kind.ERROR: "raises an error. It runs in eager PyTorch",
    Kind.CRASH: "crashes. It runs in eager PyTorch",
    Kind.TIMEOUT: "hangs. It runs in eager PyTorch",
}

_OUTCOMES = {"fail": "it fails", "pass": "it passes", "passes": "it passes"}
_OURS = r"(fuzzer|strategies)/"
# A traceback's entry for a file of ours, with the source lines under it.
_OUR_FRAME = re.compile(rf'(?m)^( *)File "([^"\n]*/)?{_OURS}[^"\n]*".*\n?(\1 +\S.*\n?)*')
_INSTALLED = re.compile(r"""(?<![\w:/.])/[^\n"':]*/(site-packages|dist-packages|python3\.\d+)/""")
# The folders of an absolute path. The names of ONNX's nodes look alike, but have no extension.
_FOLDERS = re.compile(
    r"""(?<=")/[^\n"]*/(?=[^\n"/]+\.\w+")"""
    r"""|(?<![\w:/.<])/([^\s"':/]+/)+(?=[^\s"':/]+\.[a-z]\w*\b)"""
    r"""|(?<![\w/.<])/(home|Users|root|tmp)/([^\s"':/]+/)*"""
)

# Inductor's maintainers judge accuracy with their function `same`, against a float64 run.
_BASELINE = """\
def outputs(compiled=False, wide=False):
    torch.manual_seed(0)
    model = Model().to({device!r})
    inputs = [x.to({device!r}) for x in get_inputs()]
    if wide:
        model = model.double()
        inputs = [x.double() if x.is_floating_point() else x for x in inputs]
    with torch.no_grad():
        return (torch.compile(model, fullgraph=True) if compiled else model)(*inputs)


eager, compiled, fp64 = outputs(), outputs(compiled=True), outputs(wide=True)
print(torch._dynamo.utils.same(eager, compiled, fp64_ref=fp64, equal_nan=True))
"""
# The marks in a program's source of later calls, autocast, a graph break and a Python input.
_NOT_PLAIN = r"EXTRA_SIZES|(?i:autocast)|fullgraph|\bn0\b"


def draft(failure: Detail, evidence: Evidence) -> str:
    text = "\n\n".join(_paragraphs(failure, evidence)) + "\n"
    # A script then looks for the user's files in the current folder.
    for folder in {path.parent for path in parse(failure.backend).files if path.parent.name}:
        text = re.sub(rf"(?<![\w.]){re.escape(str(folder))}(?![\w.-])", ".", text)
    return text


def _paragraphs(failure: Detail, evidence: Evidence) -> Iterator[str]:
    backend = parse(failure.backend)
    entry_point = _entry_point(backend)
    at_fault = _at_fault(entry_point, failure.stage)
    script = _portable(failure.short or evidence.script)
    baseline = _baseline(failure, backend, evidence.case)
    yield f"# [{_code(at_fault)}] {_words(failure.title)}"
    todo = list(_before_filing(failure, script, entry_point, at_fault))
    todo += ["Run the float64 baseline, which nothing has run yet."] * bool(baseline)
    yield "\n- ".join(["<!-- Before you file this:", *todo]) + "\n-->"
    yield "## Describe the bug"
    is_invalid = "invalid" in json.loads(evidence.case).get("program", ())
    yield from _description(failure, backend, entry_point, is_invalid)

    yield "## To reproduce"
    if not failure.short:
        yield "The script exits with 0 once the bug is fixed, and with 125 if it cannot tell."
    yield _fence(script, "python")
    if failure.script_status is ScriptStatus.DID_NOT_FAIL:
        yield "This script did not fail when run alone. The bug showed after other models had run."

    yield from _results(failure)
    if baseline:
        yield "## Float64 baseline"
        yield "This prints False if the error is more than rounding."
        yield _fence(baseline, "python")

    yield "## Versions"
    yield _fence("\n".join(_versions(failure.environment)))
    if tried := list(_other_builds(failure)):
        yield "The builds that it has been tried on:"
        yield "\n".join(tried)
    if evidence.system:
        yield "<details><summary>collect_env</summary>"
        yield _fence(_without_folders(evidence.system))
        yield "</details>"
    yield "Found and minimized by the fuzzer torchdissent."


def _entry_point(backend: Spec) -> str:
    """Return the function by which its maintainers know a backend."""
    if not registry.is_users(backend.name):
        with suppress(InputError):  # it may be a plugin that is not installed here
            return registry.manifest(backend.name).entry_point or backend.name
    return PurePath(backend.name).name


def _at_fault(entry_point: str, stage: str | None) -> str:
    """Return the entry point, or another project's if the first wrong stage is that project's."""
    if stage == "runtime" and entry_point.startswith("torch.onnx."):
        return "onnxruntime"
    return {"tracer": "torch.jit.trace", "export": "torch.export"}.get(stage or "", entry_point)


def _description(
    failure: Detail, backend: Spec, entry_point: str, is_invalid: bool
) -> Iterator[str]:
    symptom = _SYMPTOMS.get(failure.kind, "returns different values than in eager PyTorch")
    if is_invalid:
        symptom = f"{symptom.partition('.')[0]}. Eager PyTorch rejects it with an error"
    chosen = (f"{key}={value}" for key, value in backend.settings.items() if key != "python")
    settings = [_code(_last_names(setting)) for setting in chosen]
    with_settings = f" and {', '.join(settings)}" if settings else ""
    summary = f"With {_code(entry_point)}{with_settings}, the model below {symptom}."
    yield f"{summary} {_stage(failure.stage, entry_point)}" if failure.stage else summary
    conditions = (part for need in failure.trigger for part in re.split("[:;] ", need))
    if any(condition not in failure.title for condition in conditions):
        yield "Trying variants of the model showed that the bug needs:"
        yield "\n".join(f"- {_words(need)}" for need in failure.trigger)
    if locations := [each for each in failure.locations if not re.match(_OURS, each)]:
        is_raised = failure.kind in (Kind.ERROR, Kind.CRASH, Kind.TIMEOUT)
        yield "It happens in (innermost first):" if is_raised else "The likeliest code at fault:"
        yield "\n".join(f"- {_code(_without_folders(location))}" for location in locations)
    if failure.rate < 1:
        yield f"It is intermittent: {failure.rate:.0%} of runs in a fresh process failed."


def _stage(stage: str, entry_point: str) -> str:
    """Say where it first goes wrong. For `torch.compile`, that is the ablation of its backends."""
    if (at_fault := _at_fault(entry_point, stage)) != entry_point:
        return f"It first goes wrong in {_code(at_fault)}."
    # No backend of `torch.compile` stops after the graph passes.
    shown = "inductor" if stage == _PASSES else stage
    if entry_point != "torch.compile" or shown not in ABLATION:
        return f"It first goes wrong in the {_words(stage)} stage."
    *right, wrong = list(ABLATION.values())[: list(ABLATION).index(shown) + 1]
    passing = f", and passes with {', '.join(map(_code, right))}" if right else ""
    ablation = f'It fails with `backend="{wrong}"`{passing}.'
    if stage == _PASSES:
        return f"{ablation} The graph is already wrong after Inductor's FX passes, before lowering."
    return ablation


def _results(failure: Detail) -> Iterator[str]:
    verdict = failure.verdict
    log = _without_folders(_OUR_FRAME.sub("", inert_lines(verdict.log))).strip()
    if verdict.differences:
        yield "## Expected and actual results"
        yield _fence("\n\n".join(map(_comparison, verdict.differences)))
    if failure.kind in (Kind.VALUE, Kind.NONFINITE, Kind.MUTATION) and _is_rounded(failure):
        yield (
            "The allowed error is a bound on rounding for that element."
            + " The script compares with the default tolerances." * _is_default(failure)
        )
    if not verdict.differences:
        yield "## Error logs"
        yield _fence(_without_folders(verdict.explanation))
    elif log:
        yield "The backend also printed:"
    if log:
        yield _fence("\n".join(log.splitlines()[-_LOG_LINES:]))
    if failure.kernels:
        yield f"Kernels that ran: {', '.join(map(_code, failure.kernels))}."


def _is_rounded(failure: Detail) -> bool:
    """Return whether a wrong result is of a dtype that tolerances apply to."""
    types = (each.expected_type for each in failure.verdict.differences)
    return any("float" in name or "complex" in name for name in types)


def _is_default(failure: Detail) -> bool:
    return "assert_close(" in (short := failure.short or "") and "rtol=" not in short


def _before_filing(failure: Detail, script: str, entry_point: str, at_fault: str) -> Iterator[str]:
    search = trackers.search(at_fault, failure.ops)
    where = f": {search}" if search else "."
    yield f"Run the script on the latest build, and search the tracker for the same bug{where}"
    if at_fault.startswith("torch.") and not entry_point.startswith("torch."):
        yield f"File it with PyTorch: it goes wrong in {at_fault}, before the backend runs."
    if failure.upstream:
        yield "This failure is already linked to an upstream report."
    if not failure.minimized:
        yield "Cut the program down: it did not shrink fully."
    if not failure.short and failure.script_status is ScriptStatus.NOT_RUN:
        yield f"`dissent retest {failure.id}` writes a shorter script, and runs it."
    if (lines := len(script.splitlines())) >= MAX_SCRIPT_LINES:
        yield f"Shorten the script: it has {lines} lines, and should have under {MAX_SCRIPT_LINES}."
    if entry_point == "torch.compile" and not failure.stage:
        yield f"Name the first backend that fails of {', '.join(ABLATION.values())}."
    if at_fault.startswith("torch."):
        if failure.kind is Kind.VALUE and _is_rounded(failure) and not _is_default(failure):
            yield "PyTorch asks for default tolerances, and this script sets its own."
        yield 'In the PyTorch tracker, add the label "topic: fuzzer".'


def _baseline(failure: Detail, backend: Spec, case: str) -> str | None:
    """Return a script that judges against float64, if the failure needs only `torch.compile`."""
    wrong = {(each.kind, each.place.role) for each in failure.verdict.differences}
    is_rounded_output = (Kind.VALUE, "output") in wrong and _is_rounded(failure)
    if backend.name != "inductor" or not is_rounded_output:
        return None
    settings = {**backend.settings, **json.loads(case).get("options", {})}
    device = settings.pop("device", "cpu")
    if set(settings) - {"python"} or re.search(_NOT_PLAIN, failure.source):
        return None
    return f"{failure.source.rstrip()}\n\n\n{_BASELINE.format(device=device)}"


def _other_builds(failure: Detail) -> Iterator[str]:
    """Yield what last happened on each build, if the failure has run on more than one."""
    words = dict.fromkeys(("found", "seen", "shrunk", "regressed"), "fail") | {"fixed": "pass"}
    outcomes = {
        entry.version: words.get(entry.what) or re.split(r"\W", entry.detail.removeprefix("it "))[0]
        for entry in failure.history
        if entry.version and (entry.what in words or entry.what == "retested")
    }
    for version, outcome in outcomes.items() if len(outcomes) > 1 else ():
        yield f"- {_code(version)}: {_OUTCOMES.get(outcome, _words(outcome))}"


def _versions(environment: Mapping[str, str]) -> Iterator[str]:
    for name, value in environment.items():
        if name not in ("variables", CHECKSUM):
            yield f"{name}: {_without_folders(value)}"
        elif name == "variables" and value != "none":
            yield f"environment variables: {_last_names(value)}"


def _portable(script: str) -> str:
    return re.sub(r"(?m)^# Found with .*", lambda line: _last_names(line[0]), script)


def _without_folders(text: str) -> str:
    """Shorten each path to its part inside a package, or else to its file's name."""
    text = re.sub(r"<subject_[0-9a-f]{8}>", "model.py", text)
    return _FOLDERS.sub("", _INSTALLED.sub("", text))


def _last_names(text: str) -> str:
    """Shorten the values of settings or variables that are paths."""
    return re.sub(r"(?<=[=:])/\S*/|(?<==')/[^']*/", "…/", text)


def _comparison(difference: Difference) -> str:
    lines = [difference.summary]
    if difference.elements[1:]:  # the summary gives the worst element
        rows = [("index", "expected", "actual", "allowed error", "")]
        rows += [("type", difference.expected_type, difference.actual_type, "", "")]
        rows += [
            (str(list(e.index)), e.expected, e.actual, e.allowed, "wrong" if e.wrong else "")
            for e in difference.elements
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["  ".join(map(str.rjust, row, widths)).rstrip() for row in rows]
    return "\n".join(lines)


def _words(text: str) -> str:
    """Return the text as it is if Markdown can make nothing of it, and otherwise as code."""
    is_plain = re.fullmatch(r"([^\W_]|[ ,.()=…→>-]|(?<=[^\W_])_(?=[^\W_])|<(?=[\d-])|[:;] )+", text)
    return text if is_plain and "www." not in text.lower() else _code(text)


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
