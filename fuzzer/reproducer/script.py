"""A failure as one file that needs only torch, NumPy and the backend, for `git bisect run`."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

from fuzzer.backends.adapter import Adapter, standalone_source
from fuzzer.backends.dynamo import OFF_SWITCHES
from fuzzer.backends.registry import telemetry_off
from fuzzer.jobs import Target
from fuzzer.reproducer import harness, imports
from fuzzer.reproducer.assertions import Side
from fuzzer.reproducer.body import Body, body_of
from fuzzer.reproducer.checks import comparison
from fuzzer.reproducer.formatting import escaped, formatted
from fuzzer.reproducer.marks import marks_of
from fuzzer.reproducer.requirements import Requirements
from fuzzer.reproducer.results import collecting
from fuzzer.sandbox.variables import heap_check
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Verdict

_USAGE = "Exits with 1 while the bug exists, 0 once it is fixed, and 125 if it cannot tell."
_GUARD = "try:\n    {}\nexcept Exception:\n    traceback.print_exc()\n    sys.exit(125)"
_ALWAYS_THERE = ("torch", "numpy")


@dataclass(frozen=True)
class _Trial:
    """What the script's `main` does."""

    adapter: Adapter
    required: Requirements
    body: Body
    target: Target


def standalone(
    required: Requirements,
    adapter: Adapter,
    target: Target,
    title: str,
    *,
    tries: int = 1,
    warm_up: bool = False,
) -> str:
    """Return a script that exits 1 while the bug exists, 0 once it is fixed, and otherwise 125.

    It makes up to `tries` attempts, each in a new process. With `warm_up`, an attempt runs the
    backend twice, for a bug that needs the state which an earlier run leaves.
    """
    model = imports.without(required.subject.text, _is_main_guard)
    body = body_of(model, required, adapter, None, terse=False)
    comparing = () if required.must_raise else comparison(required)
    ending = _ending(_Trial(adapter, required, body, target), tries, warm_up)
    pieces = [body.helpers, *collecting(required), *comparing, *ending]
    definitions = (imports.without_imports(piece).split("\n\n\n") for piece in pieces)
    unique = dict.fromkeys(each.strip("\n") for several in definitions for each in several)
    ours = "\n\n\n".join(filter(None, unique))
    head = _head(required.subject, model, "\n".join(pieces), adapter)
    if required.subject.path:  # a user's file is shown as it was written
        model = imports.without(model, _is_future)
    else:
        model = formatted(imports.without_imports(model)).rstrip()
    if imports.bound_names(ast.parse(model).body) & imports.bound_names(ast.parse(ours).body):
        # The model must go on seeing its own globals.
        ours = f"def reproduce():\n{indent(ours, '    ')}\n\n\nreproduce()"
    gap = "\n" * (2 if model.startswith(("class ", "def ")) else 1)
    docstring = f'"""{escaped(title)}\n\n{_USAGE}\n"""'
    return f"{docstring}\n\n{formatted(head)}{gap}{model}\n\n\n{formatted(ours)}"


def _head(subject: Subject, text: str, ours: str, adapter: Adapter) -> str:
    """Return the imports, which exit with 125 if one fails, and what must come before them."""
    theirs = imports.imports_of(text)
    futures = [line for line in theirs if imports.package_of(line) == "__future__"]
    foreign = [
        line
        for line in theirs
        if not imports.is_standard(line) and imports.package_of(line) not in _ALWAYS_THERE
    ]
    telemetry = telemetry_off(None if adapter.is_users or foreign else text + ours)
    set_up = list(imports.setting({**adapter.variables, **adapter.environment, **telemetry}))
    if foreign and subject.path:
        set_up.append(f"sys.path.insert(0, {str(Path(subject.path).resolve().parent)!r})")
    needed = {*theirs, *imports.imports_of(ours), "import sys", "import traceback", "import torch"}
    return "\n\n".join([*futures, imports.head(needed - {*futures}, set_up, _GUARD)])


def _ending(trial: _Trial, tries: int, warm_up: bool) -> Iterator[str]:
    """Yield the definition of `main`, and the statement that calls it."""
    required, verdict = trial.required, trial.required.verdict
    decorators = ["@torch.no_grad()"] * ("gradient" not in required.roles)
    decorators += ['@torch.autocast("cpu", AUTOCAST_AROUND_CALL)'] * required.autocast
    main = "\n".join([*decorators, "def main():", *_indented(_main(trial))])
    modules = (name for name in ("faulthandler", "os", "resource", "uuid") if f"{name}." in main)
    yield "".join(f"import {name}\n" for name in modules) + main
    if warm_up:
        yield "def twice():\n    main()  # the bug may need an earlier run\n    return main()"
    function = "twice" if warm_up else "main"
    lines, call = [], f"{function}()"
    if verdict.kind is Kind.CRASH or tries > 1:
        yield standalone_source(harness.in_child)
        call = f"in_child({function})"
    if verdict.kind is Kind.CRASH and verdict.site.startswith("SIG") and heap_check():
        yield standalone_source(harness.restart_with)
        lines.append(f"restart_with({dict(heap_check())})")
    if tries > 1:
        lines.append("# The bug does not show in every run.")
        lines.append(f"statuses = ({call} for _ in range({tries}))")
        call = "next((status for status in statuses if status), 0)"
    yield "\n    ".join(['if __name__ == "__main__":', *lines, f"sys.exit({call})"])


def _main(trial: _Trial) -> Iterator[str]:
    adapter, verdict, memory = trial.adapter, trial.required.verdict, trial.target.memory
    if adapter.threads:
        yield f"torch.set_num_threads({adapter.threads})"
    if adapter.uses_dynamo or adapter.is_users:
        yield "torch.compiler.config.cache_key_tag = uuid.uuid4().hex  # ignore cached graphs"
    if verdict.site == "memory":
        yield f"resource.setrlimit(resource.RLIMIT_DATA, ({memory}, {memory}))"
    if trial.required.must_raise:
        yield from _expecting_an_error(trial)
        return
    yield from _running(trial)
    if adapter.uses_dynamo:
        yield "if not torch._dynamo.convert_frame.FRAME_COUNTER:"
        yield '    print("torch.compile compiled nothing.")'
        yield "    return 125"
    if kernel := trial.target.expect_kernel:
        yield f"if not any({kernel!r} in event.name for event in profile.events()):"
        yield f"    print({f'The kernel {kernel} did not run.'!r})"
        yield "    return 1"
    if not adapter.is_users:
        yield "return 0 if compare(actual, expected) else 1"
        return
    yield "if not compare(actual, expected):"
    yield "    return 1"
    yield "# A pass says nothing if the backend calls torch.compile and that is switched off."
    yield f"switches = {list(OFF_SWITCHES)}"
    yield 'return 125 if "1" in map(os.getenv, switches) else 0'


def _running(trial: _Trial) -> Iterator[str]:
    """Yield statements that set `expected` and `actual`, or return a status."""
    cannot_tell = ["except Exception:", "    traceback.print_exc()", "    return 125"]
    body, is_the_bug = trial.body, _recognition(trial.required.verdict)
    yield "try:"
    yield from _indented([*body.making, body.eager, _collected(body.expected)])
    if is_the_bug:
        yield from [*cannot_tell, "try:"]
    yield from _indented(_on_backend(trial))
    if not is_the_bug:
        yield from cannot_tell
        return
    yield "except Exception as raised:"
    yield "    raised.__suppress_context__ = False  # A compiler may hide the cause."
    yield "    traceback.print_exc()"
    yield "    # Another error, such as a refusal or a missing tool, is not this bug."
    yield '    error = " ".join(traceback.format_exc().split())'
    yield from _indented(is_the_bug)


def _expecting_an_error(trial: _Trial) -> Iterator[str]:
    """Yield statements that return the status for a call which eager rejects."""
    yield from trial.body.making
    yield "try:"
    yield f"    {trial.body.eager}"
    yield '    print("Eager accepts the call, and returns", expected)'
    yield "    return 125"
    yield "except Exception as error:"
    yield '    print(f"Eager raises {error!r}")'
    yield "try:"
    yield from _indented(_on_backend(trial))
    yield "except Exception:"
    yield "    traceback.print_exc()"
    yield "    return 0"
    yield 'print("The backend returns", *actual)'
    yield "return 1"


def _on_backend(trial: _Trial) -> Iterator[str]:
    statements = [*trial.body.backend, _collected(trial.body.actual)]
    if trial.required.verdict.kind is Kind.TIMEOUT:
        yield f"faulthandler.dump_traceback_later({trial.target.timeout:g}, exit=True)"
    if trial.target.expect_kernel:
        statements = ["with torch.profiler.profile() as profile:", *_indented(statements)]
    yield from statements


def _collected(side: Side) -> str:
    return f"{side.name} = results({side.model}, {side.inputs}, {side.name})"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)


def _recognition(verdict: Verdict) -> list[str]:
    """Return statements that give the status for an `error`, if an error can be the bug."""
    if verdict.site == "memory":
        marks, quantifier = ["MemoryError", "bad_alloc", "allocate memory"], "any"
    elif (found := marks_of(verdict)) is not None:
        marks, quantifier = list(found), "all"
    else:
        return []
    return [
        f"signs = {marks}",
        f"return 1 if {quantifier}(sign in error for sign in signs) else 125",
    ]


def _is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def _is_main_guard(node: ast.stmt) -> bool:
    """Whether this is a block that did not run when the subject was judged."""
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
