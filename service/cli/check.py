"""`dissent check`: judge the user's own model."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fuzzer.backends import registry
from fuzzer.backends.base import UnavailableError
from fuzzer.jobs import Target
from fuzzer.run.confirmation import confirm
from fuzzer.run.model_runner import ModelRunner
from fuzzer.run.stages import first_wrong_stage
from fuzzer.sandbox.errors import Fault
from fuzzer.verdict import Outcome
from service.cli.check_junit import ReportingCommand, write_error, write_junit
from service.cli.check_report import BAD_INPUT, Checked, checked_json, print_checked, shrunk_lines
from service.cli.check_stop import Stop
from service.cli.interpreter import switch_interpreter
from service.cli.models import load_model, stored_name
from service.cli.options import DEFAULT_DB, Db, Json, err, out, print_json
from service.cli.target import (
    Atol,
    BackendName,
    ExpectKernel,
    Memory,
    Rtol,
    Threads,
    Timeout,
    threads_of,
    time_option,
)
from service.cli.verdicts import CANNOT_JUDGE, print_variables
from service.escaping import inert
from strategies.errors import InputError

if TYPE_CHECKING:
    from service.cli.check_shrink import Shrinker

Models = Annotated[
    list[Path],
    Argument(
        metavar="MODEL.py|hf:NAME...",
        help="Files that define Model and get_inputs(), or Hugging Face models or folders.",
    ),
]
Shrink = Annotated[
    bool,
    Option("--shrink", help="Find each bug in a failing model, with its line, and store it."),
]
Time = Annotated[
    float | None, time_option("Stop shrinking a model after this long, and keep the best case.")
]
Accept = Annotated[
    list[str] | None,
    Option(
        metavar="TITLE|ID",
        help="Exit with 0 despite this failure, if the rest of the model passes. Implies --shrink.",
    ),
]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Also write a JUnit XML report.")]
COMMAND = ReportingCommand
_WORST_FIRST = (BAD_INPUT, 1, CANNOT_JUDGE, 0)


def check(
    models: Models,
    backend: BackendName,
    shrink: Shrink = False,
    seconds: Time = None,
    accept: Accept = None,
    threads: Threads = None,
    timeout: Timeout = Target.timeout,
    memory: Memory = Target.memory,
    rtol: Rtol = None,
    atol: Atol = None,
    expect_kernel: ExpectKernel = None,
    junit: Junit = None,
    db: Db = DEFAULT_DB,
    json: Json = False,
) -> None:
    """Compare your own model on a backend with eager PyTorch.

    Exits 0 on a pass, 1 on a failure, 2 on bad input, and 125 if it cannot be judged here.
    """
    # An exit runs the clean-up of temporary files, which the signal's default would skip.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        if seconds and not (shrink or accept):
            raise InputError("--time limits --shrink. To limit one run, use --timeout.")
        registry.resolve(backend)
        switch_interpreter(backend)
        threads, stop = threads_of(backend, threads), Stop()
        shrinker = None
        if shrink or accept:
            from service.cli.check_shrink import Shrinker  # which imports torch

            shrinker = Shrinker(db, seconds, accept or (), stop)
    except (InputError, UnavailableError) as error:
        if junit:
            write_error(junit, str(error))
        raise
    target = Target(backend, timeout, memory, rtol, atol, expect_kernel)
    names = list(map(str, models))
    results: list[Checked] = []

    def save_report() -> None:
        """Write the report, with the models to come as errors, so that a killed job fails."""
        if junit:
            rest = (Checked(name, backend, error="not checked") for name in names[len(results) :])
            write_junit(junit, [*results, *rest])

    save_report()
    for checked in _Checker(target, threads, shrinker, stop, json).each(names):
        results.append(checked)
        if json:
            print_json(checked_json(checked))
        save_report()
    for text in shrinker.accepted.unmet if shrinker else ():
        err.print(inert(f"No model ran into the accepted failure: {text}"))
    raise Exit(min((each.exit_code for each in results), key=_WORST_FIRST.index))


@dataclass(frozen=True)
class _Checker:
    target: Target
    threads: int | None
    shrinker: "Shrinker | None"
    stop: Stop
    is_quiet: bool  # on standard output

    def each(self, names: list[str]) -> Iterator[Checked]:
        """Yield one result for each model, even if it could not be checked."""
        pending, problem = list(names), "Interrupted before the other models were checked."
        try:
            with closing(ModelRunner(self.target, self.threads, self.stop)) as runner:
                print_variables(runner.variables)
                while pending and not self.stop.is_interrupted:
                    started = time.monotonic()
                    try:
                        checked = self._check(runner, pending[0])
                    except Fault as error:  # The other models are still checked.
                        checked = Checked(pending[0], self.target.backend)
                        checked.error = f"A fault in torchdissent:\n{error}"
                        err.print(f"error: {checked.error}")
                    checked.seconds = time.monotonic() - started
                    del pending[0]
                    yield checked
        except UnavailableError as error:
            problem = str(error)
        except Fault as error:
            problem = f"A fault in torchdissent:\n{error}"
        if pending:
            err.print(f"error: {problem}")
        yield from (Checked(name, self.target.backend, error=problem) for name in pending)

    def _check(self, runner: ModelRunner, name: str) -> Checked:
        checked = Checked(name, self.target.backend, threads=runner.target.threads)
        checked.variables = runner.variables
        try:
            subject = load_model(name, runner.eager)
        except InputError as error:
            err.print(f"error: {error}")
            checked.error, checked.is_bad_input = str(error), True
            return checked
        verdict = runner.judge(subject, fresh=True)
        if verdict.outcome is Outcome.FAIL:
            verdict, checked.rate = confirm(runner, subject, first=verdict)
            if checked.rate == 1:
                checked.stage = first_wrong_stage(runner, subject, verdict).stage.name or None
            for part, problem in runner.left_out.items():
                err.print(inert(f"{self.target.backend} is checked without {part}: {problem}"))
        checked.verdict = verdict
        if not self.is_quiet:
            print_checked(checked)
        if self.shrinker:
            model = stored_name(name)
            checked.shrunk = self.shrinker.shrink(runner, model, subject, verdict)
            for line in () if self.is_quiet else shrunk_lines(checked, self.shrinker.db_option):
                out.print(f"  {inert(line)}")
        return checked
