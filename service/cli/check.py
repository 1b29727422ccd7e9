"""`dissent check`: judge the user's own model."""

import sys
from contextlib import closing, redirect_stdout
from dataclasses import asdict
from importlib.util import decode_source
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit

from fuzzer.backends.base import UnavailableError
from fuzzer.jobs import Target
from fuzzer.verdict import Outcome
from service.cli.check_shrink import Shrink, Store, prepared, print_shrunk, shrunk
from service.cli.options import DEFAULT_DB, Db, Json, err, out, print_json
from service.cli.target import Atol, BackendName, ExpectKernel, Memory, Rtol, Timeout
from service.cli.verdicts import CANNOT_JUDGE, exit_code, print_verdict, verdict_json
from strategies.errors import InputError

if TYPE_CHECKING:
    from fuzzer.run.runner import Runner
    from fuzzer.subject import Subject

Files = Annotated[
    list[Path],
    Argument(metavar="MODEL.py...", help="Files that define a class Model and get_inputs()."),
]
_WORST_FIRST = (2, 1, CANNOT_JUDGE, 0)


def check(
    files: Files,
    backend: BackendName,
    shrink: Shrink = False,
    timeout: Timeout = Target.timeout,
    memory: Memory = Target.memory,
    rtol: Rtol = None,
    atol: Atol = None,
    expect_kernel: ExpectKernel = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Compare your own model on a backend with eager PyTorch.

    Exits 0 on a pass, 1 on a failure, 2 on bad input, and 125 if it cannot be judged here.
    """
    from fuzzer.run.runner import Fault, Runner

    codes: list[int] = []
    with closing(Runner(Target(backend, timeout, memory, rtol, atol, expect_kernel))) as runner:
        store = prepared(db) if shrink else None
        try:
            for file in files:
                codes.append(_check_file(runner, file, store, json))
        except (UnavailableError, Fault) as error:
            problem = f"A fault in torchdissent:\n{error}" if type(error) is Fault else str(error)
            _report_unjudged(runner, files[len(codes) :], problem, json)
            codes.append(CANNOT_JUDGE)
    raise Exit(min(codes, key=_WORST_FIRST.index))


def _report_unjudged(runner: "Runner", files: list[Path], problem: str, json: bool) -> None:
    err.print(f"error: {problem}")
    for file in files if json else []:
        line = {"file": str(file), "backend": runner.target.backend, "verdict": None, "kind": None}
        print_json({**line, "error": problem})


def _check_file(runner: "Runner", file: Path, store: Store | None, json: bool) -> int:
    try:
        subject = read_subject(file)
        with redirect_stdout(sys.stderr):  # the model may print
            runner.reference(subject)
    except InputError as error:
        _report_unjudged(runner, [file], str(error), json)
        return 2
    rate = stage = None
    with redirect_stdout(sys.stderr):
        verdict = runner.judge(subject, fresh=True)
        if verdict.outcome is Outcome.FAIL:
            verdict, rate = runner.confirm(subject, first=verdict)
            stage = runner.stage_at_fault(subject) if rate == 1 else None
    if json:
        line = {"file": str(file), "backend": runner.target.backend, **verdict_json(verdict)}
        more = asdict(shrunk(store, runner, subject, verdict)) if store else {}
        print_json({**line, "rate": rate, "stage": stage, **more})
    else:
        out.print(f"{file}: ", end="")
        print_verdict(verdict)
        if rate is not None and rate < 1:
            out.print(f"  It comes and goes: {rate:.0%} of the runs in a fresh process failed.")
        if stage:
            out.print(f"  stage at fault: {stage}")
        if store:
            print_shrunk(shrunk(store, runner, subject, verdict), store)
    return exit_code(verdict)


def read_subject(file: Path) -> "Subject":
    from fuzzer.subject import Subject

    try:
        return Subject(decode_source(file.read_bytes()), str(file.resolve()))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    except (SyntaxError, UnicodeError) as error:
        raise InputError(f"{file} is not Python source in UTF-8.") from error
