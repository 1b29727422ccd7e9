"""Writes a failure's scripts, and runs them to see that they fail as the case did."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from fuzzer.backends import registry
from fuzzer.findings import Scripts, ScriptStatus
from fuzzer.reproducer.assertions import message_of
from fuzzer.reproducer.marks import marks_of
from fuzzer.reproducer.requirements import requirements_of
from fuzzer.reproducer.script import standalone
from fuzzer.reproducer.short import Draft, drafts
from fuzzer.run.confirmation import confirm
from fuzzer.run.runner import Runner
from fuzzer.sandbox import scripts as sandboxed
from fuzzer.sandbox.errors import Died
from fuzzer.sandbox.scripts import Ending
from fuzzer.sandbox.warm import SETUP_SECONDS
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Verdict

_MORE_TRIES = 4  # for a script that passed, although the case failed in every run
_systems: dict[str, str] = {}  # the output of `collect_env`, which takes seconds, by build


def scripts(runner: Runner, subject: Subject, verdict: Verdict, title: str, rate: float) -> Scripts:
    """Return a rendered program's scripts. It has a short one only if one was seen to fail."""
    required = requirements_of(runner.reference(subject), runner.traits, verdict)
    adapter = runner.adapter(subject)
    write = partial(standalone, required, adapter, runner.target, title)
    script, status, rate = _standalone(runner, subject, verdict, write, rate)
    written = Scripts(script, status, system=_system(runner), rate=rate)
    if status is not ScriptStatus.VERIFIED or verdict.site in ("missing kernel", "memory"):
        return written
    tries = 1 if rate == 1 else math.ceil(4 / rate)
    for draft in drafts(required, adapter, rate):
        for _ in range(tries):
            ending = _run(runner, draft, verdict, adapter.threads)
            if fails_like(ending, verdict):
                return replace(written, short=draft.text, output=ending.output)
    return written


def run_script(runner: Runner, text: str, seconds: float, threads: int = 1) -> Ending:
    """Run a script in a process that has loaded the backend, and has run no subject."""
    ending, output = runner.call_alone(partial(sandboxed.run, text, threads), seconds)
    if isinstance(ending, Died):
        return Ending(death=ending.verdict.site, output=output)
    return replace(ending, output=output)


def fails_like(ending: Ending, verdict: Verdict) -> bool:
    """Return whether a short reproducer has ended for the reason in a verdict."""
    error = " ".join(ending.error.split())
    if verdict.kind and verdict.is_wrong_result:
        return bool(re.search(message_of(verdict.kind), ending.message))
    if (marks := marks_of(verdict)) is not None:
        # A native runtime may print the reason for an error, and raise only its code.
        name, *words = marks
        shown = " ".join([error, *ending.output.split()])
        return name in error and all(word in shown for word in words)
    return ending.death == verdict.site


def _standalone(
    runner: Runner, subject: Subject, verdict: Verdict, write: Callable[..., str], rate: float
) -> tuple[str, ScriptStatus, float]:
    """Return the first script that exits with 1, or else the plainest, and the failure's rate."""
    tries = 1 if rate == 1 else math.ceil(8 / rate)
    plain = write(tries=tries)
    if _exits_with_one(runner, plain, verdict, tries):
        return plain, ScriptStatus.VERIFIED, rate
    if rate == 1 and 0 < (measured := confirm(runner, subject, enough=3)[1]) < 1:
        return _standalone(runner, subject, verdict, write, measured)
    tries = max(tries, _MORE_TRIES)
    persistent = write(tries=tries, warm_up=True)
    if _exits_with_one(runner, persistent, verdict, 2 * tries):
        return persistent, ScriptStatus.VERIFIED, rate
    return plain, ScriptStatus.DID_NOT_FAIL, rate


def _exits_with_one(runner: Runner, script: str, verdict: Verdict, runs: int) -> bool:
    ending = run_script(runner, script, _seconds(runner, verdict) * runs)
    if verdict.kind is Kind.TIMEOUT and ending.death == verdict.site:
        return True  # it was still running, and would end itself with 1 at the full timeout
    # Only outputs of the wrong structure may make the comparison itself raise.
    return ending.status == 1 and (not ending.error or verdict.kind is Kind.STRUCTURE)


def _run(runner: Runner, draft: Draft, verdict: Verdict, found_with: int | None) -> Ending:
    """Run a draft. One that sets no thread count must fail with another count too."""
    threads = 2 if found_with == 1 and not draft.sets_threads else 1
    return run_script(runner, draft.text, _seconds(runner, verdict), threads)


def _system(runner: Runner) -> str:
    """Return the output of `collect_env`, if the backend is PyTorch's and so needs it."""
    if not registry.manifest(runner.target.backend).entry_point.startswith("torch."):
        return ""
    if (version := runner.build.version) not in _systems:
        found, _ = runner.call_alone(sandboxed.system, SETUP_SECONDS)
        _systems[version] = "" if isinstance(found, Died) else found
    return _systems[version]


def _seconds(runner: Runner, verdict: Verdict) -> float:
    """A hang was confirmed with the full timeout, so its scripts are not waited for as long."""
    return runner.patience + (0 if verdict.kind is Kind.TIMEOUT else runner.target.timeout)
