"""Confirms a failure on the backend as it is shipped, in processes that have run nothing else."""

from dataclasses import replace

from fuzzer.run.runner import Runner
from fuzzer.sandbox import debugger
from fuzzer.sandbox.messages import Watch
from fuzzer.sandbox.warm import CORRUPT_HEAP
from fuzzer.subject import Subject
from fuzzer.verdict import Outcome, Verdict

_NATIVE_CRASHES = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGABRT")


def confirm(
    runner: Runner, subject: Subject, runs: int = 8, first: Verdict | None = None, enough: int = 2
) -> tuple[Verdict, float]:
    """Return a verdict from up to `runs` fresh runs, and the share of them that failed.

    The verdict is a failure if any run failed. `first` is such a run that was already made.
    It ends early if the first `enough` runs all fail. A crash takes one more run, under gdb.
    """
    verdicts = [first or runner.judge(subject, fresh=True)]
    while True:
        failures = [verdict for verdict in verdicts if verdict.outcome is Outcome.FAIL]
        if len(verdicts) >= runs or len(failures) == len(verdicts) == enough:
            verdict = _with_native_frames(runner, subject, (failures or verdicts)[0])
            return verdict, len(failures) / len(verdicts)
        verdicts.append(runner.judge(subject, fresh=True))


def _with_native_frames(runner: Runner, subject: Subject, verdict: Verdict) -> Verdict:
    # A corrupted heap is noticed long after the bad write, so no frame would show the cause.
    is_heap = CORRUPT_HEAP in verdict.explanation
    if is_heap or verdict.site not in _NATIVE_CRASHES or not debugger.is_installed():
        return verdict
    again = runner.run(subject, fresh=True, watch=Watch(native_stack=True)).verdict
    return replace(verdict, frames=again.frames) if again.site == verdict.site else verdict
