"""A failure as one file that needs only torch, NumPy and the backend, for `git bisect run`."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

from fuzzer.backends.dynamo import OFF_SWITCHES
from fuzzer.backends.registry import telemetry_off
from fuzzer.oracle.reference import Reference
from fuzzer.reproducer import harness, imports
from fuzzer.reproducer.adapter import Adapter, standalone_source
from fuzzer.reproducer.checks import comparison
from fuzzer.reproducer.formatting import escaped, formatted
from fuzzer.reproducer.inlining import bound_names
from fuzzer.reproducer.marks import marks_of
from fuzzer.reproducer.requirements import requirements_of
from fuzzer.reproducer.runs import backend_call, collecting, eager_call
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
    verdict: Verdict
    eager: str  # an expression for eager's `function(model, inputs)`
    backend: str  # likewise for the backend's
    timeout: float
    memory: int
    expect_kernel: str | None
    warm_up: bool
    must_raise: bool


def standalone(
    reference: Reference,
    adapter: Adapter,
    verdict: Verdict,
    *,
    title: str,
    timeout: float,
    memory: int,
    expect_kernel: str | None = None,
    tries: int = 1,
    warm_up: bool = False,
) -> str:
    """Return a script that exits 1 while the bug exists, 0 once it is fixed, and otherwise 125.

    It makes up to `tries` attempts, each in a new process. With `warm_up`, an attempt runs the
    backend twice, for a bug that needs the state which an earlier run leaves.
    """
    required = requirements_of(reference, adapter.traits, verdict)
    source, call = backend_call(adapter, required.dynamic)
    eager = eager_call(required.dynamic)
    trial = _Trial(
        adapter, verdict, eager, call, timeout, memory, expect_kernel, warm_up, required.must_raise
    )
    comparing = () if required.must_raise else comparison(required)
    pieces = [source, *collecting(required), *comparing, *_ending(trial, tries)]
    definitions = (imports.without_imports(piece).split("\n\n\n") for piece in pieces)
    unique = dict.fromkeys(each.strip("\n") for several in definitions for each in several)
    body = "\n\n\n".join(filter(None, unique))
    subject = imports.without(reference.subject.text, _is_main_guard)
    head = _head(reference.subject, subject, "\n".join(pieces), adapter)
    if reference.subject.path:  # a user's file is shown as it was written
        subject = imports.without(subject, _is_future)
    else:
        subject = formatted(imports.without_imports(subject))
    if bound_names(ast.parse(subject).body) & bound_names(ast.parse(body).body):
        # The model must go on seeing its own globals.
        body = f"def reproduce():\n{indent(body, '    ')}\n\n\nreproduce()".replace(
            "\n\n\n ", "\n\n "
        )
    gap = "\n" * (3 if subject.startswith(("class ", "def ")) else 2)
    docstring = f'"""{escaped(title)}\n\n{_USAGE}\n"""'
    return f"{docstring}\n\n{formatted(head)}{gap}{subject}\n\n\n{formatted(body)}\n"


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


def _ending(trial: _Trial, tries: int) -> Iterator[str]:
    """Yield the definition of `main`, and the statement that calls it."""
    verdict, lines, call = trial.verdict, [], "main()"
    main = "\n".join(["def main():", *(f"    {line}" for line in _main(trial))])
    modules = (name for name in ("faulthandler", "os", "resource", "uuid") if f"{name}." in main)
    yield "".join(f"import {name}\n" for name in modules) + main
    if verdict.kind is Kind.CRASH or tries > 1:
        yield standalone_source(harness.in_child)
        call = "in_child(main)"
    if verdict.kind is Kind.CRASH and verdict.site.startswith("SIG") and heap_check():
        yield standalone_source(harness.restart_with)
        lines.append(f"restart_with({dict(heap_check())})")
    if tries > 1:
        lines.append("# The bug does not show in every run.")
        lines.append(f"statuses = ({call} for _ in range({tries}))")
        call = "next((status for status in statuses if status), 0)"
    yield "\n    ".join(['if __name__ == "__main__":', *lines, f"sys.exit({call})"])


def _main(trial: _Trial) -> Iterator[str]:
    adapter, verdict = trial.adapter, trial.verdict
    if adapter.threads:
        yield f"torch.set_num_threads({adapter.threads})"
    if adapter.uses_dynamo or adapter.is_users:
        yield "torch.compiler.config.cache_key_tag = uuid.uuid4().hex  # ignore cached graphs"
    if verdict.site == "memory":
        yield f"resource.setrlimit(resource.RLIMIT_DATA, ({trial.memory}, {trial.memory}))"
    if trial.must_raise:
        yield from _expecting_an_error(trial)
        return
    yield from _running(trial)
    if adapter.uses_dynamo:
        yield "if not torch._dynamo.convert_frame.FRAME_COUNTER:"
        yield '    print("torch.compile compiled nothing.")'
        yield "    return 125"
    if kernel := trial.expect_kernel:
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
    is_the_bug = _recognition(trial.verdict)
    yield "try:"
    yield f"    expected = results({trial.eager})"
    if is_the_bug:
        yield from [*cannot_tell, "try:"]
    yield from _deadline(trial)
    if trial.warm_up:
        yield f"    results({trial.backend})  # the bug may need an earlier run in the process"
    if trial.expect_kernel:
        yield "    with torch.profiler.profile() as profile:"
    yield f"    {'    ' * bool(trial.expect_kernel)}actual = results({trial.backend})"
    if not is_the_bug:
        yield from cannot_tell
        return
    yield from cannot_tell[:2]
    yield "    # Another error, such as a refusal or a missing tool, is not this bug."
    yield '    error = " ".join(traceback.format_exc().split())'
    yield from (f"    {line}" for line in is_the_bug)


def _expecting_an_error(trial: _Trial) -> Iterator[str]:
    """Yield statements that return the status for a call which eager rejects."""
    yield "try:"
    yield f"    results({trial.eager})"
    yield '    print("Eager accepts the call.")'
    yield "    return 125"
    yield "except Exception as error:"
    yield '    print(f"Eager raises {error!r}")'
    yield "try:"
    yield from _deadline(trial)
    yield f"    actual = results({trial.backend})"
    yield "except Exception:"
    yield "    traceback.print_exc()"
    yield "    return 0"
    yield 'print("The backend returns", *actual)'
    yield "return 1"


def _deadline(trial: _Trial) -> Iterator[str]:
    if trial.verdict.kind is Kind.TIMEOUT:
        yield f"    faulthandler.dump_traceback_later({trial.timeout:g}, exit=True)"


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
