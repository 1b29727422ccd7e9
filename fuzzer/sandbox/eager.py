"""The sandbox in which a user's model runs in eager, since it too may crash, hang or print.

The reference stays in there, and the backend's observations are sent in to be judged.
"""

import hashlib
import math
import os
import pickle
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from fuzzer.backends.base import Traits, UnavailableError
from fuzzer.backends.registry import telemetry_off
from fuzzer.jobs import Target
from fuzzer.sandbox import stacks, tasks
from fuzzer.sandbox.errors import Died
from fuzzer.sandbox.host import default_threads
from fuzzer.sandbox.processes import Limits, Sandbox
from fuzzer.sandbox.warm import SETUP_SECONDS
from fuzzer.subject import Subject, Unpacking
from fuzzer.verdict import Outcome, Verdict
from strategies.errors import InputError

if TYPE_CHECKING:
    from fuzzer.observation.observe import Observation
    from fuzzer.oracle.reference import Reference

T = TypeVar("T")

# The oracle may replay a model dozens of times, each slower and larger than a plain run.
_REPLAY_TIME, _REPLAY_MEMORY = 200, 3
_ADVICE = {"timeout": " Raise --timeout.", "memory": " Raise --memory."}

_references: list["Reference"] = []  # inside the sandbox, this holds the current model's reference


class EagerSandbox:
    """Holds one model at a time. Models from different files never share a process."""

    def __init__(self, target: Target, stop: Callable[[], bool]) -> None:
        self._target, self._stop = target, stop
        self._sandbox = self._started()
        self._is_preloaded = False
        self._subject: Subject | None = None
        self._limits = Limits(math.inf, target.memory)
        self._judged: tuple[object, Verdict] | None = None
        self.unpacking = Unpacking()  # of the current model's outputs
        self.output = ""  # the end of what the current model printed in its first run

    def default_threads(self) -> int:
        """Return the number of threads that torch uses in the user's environment."""
        return self._in_host(default_threads)

    def prepare(self, task: Callable[[], T]) -> T:
        """Run a task that has no time limit, such as a download, in a new process."""
        self._renew()
        try:
            return self._sandbox.call(task, Limits(math.inf, self._target.memory))
        except Died as death:
            raise InputError(f"While the model loaded, it {death}.{_advice(death)}") from None

    def hold(self, subject: Subject) -> None:
        """Make this the current model, or raise InputError if it does not run in eager."""
        subject = replace(subject, options=())  # they are the backend's alone
        if subject == self._subject and self._sandbox.has_executor:
            return
        if not self._sandbox.alive or (self._subject and self._subject.path != subject.path):
            self._renew()
        self._ready()
        self._subject, self.output, target = subject, "", self._target
        started = time.monotonic()
        try:
            first_run = partial(_first_run, subject)
            self.unpacking = self._sandbox.call(first_run, Limits(target.timeout, target.memory))
            self.output = self._sandbox.output()
            seconds = target.timeout + _REPLAY_TIME * (time.monotonic() - started)
            self._limits = Limits(seconds, _REPLAY_MEMORY * target.memory)
            self._sandbox.call(partial(_hold, subject, target.rtol, target.atol), self._limits)
        except Died as death:
            self.output = self.output or self._sandbox.output()
            raise InputError(f"{subject.path} fails in eager: {self._cause(death)}") from None

    def ask(self, task: Callable[[], T]) -> T:
        """Run a task that runs the current model. Raise InputError if the process dies of it."""
        try:
            return self._sandbox.call(task, self._limits)
        except Died as death:
            raise InputError(f"in eager, {self._cause(death)}") from None

    def judge(
        self, result: "Observation | bytes | Verdict", traits: Traits, quick: bool
    ) -> Verdict:
        """Return the verdict on what the backend made of the current model."""
        # A failure is run again to confirm it, and most often gives the very same bytes.
        digest = hashlib.sha256(result).digest() if isinstance(result, bytes) else None
        key = self._subject, digest, traits, quick
        if digest and self._judged and self._judged[0] == key:
            return self._judged[1]
        try:
            verdict = self._sandbox.call(partial(_judge, result, traits, quick), self._limits)
            self._judged = key, verdict
            return verdict
        except Died as death:
            if isinstance(result, Verdict):
                return result  # nothing was found that excuses it
            cause = f"while the model was replayed in eager, {self._cause(death)}"
            return Verdict(Outcome.UNDEFINED, explanation=cause)

    def close(self) -> None:
        self._sandbox.close()

    def _started(self) -> Sandbox:
        return Sandbox(self._stop, os.environ | telemetry_off())

    def _renew(self) -> None:
        self._sandbox.retire()
        self._subject = None
        if not self._sandbox.alive:
            self._sandbox.close()
            self._sandbox, self._is_preloaded = self._started(), False
        self._ready()

    def _ready(self) -> None:
        if not self._is_preloaded:
            self._in_host(tasks.preload)
            self._is_preloaded = True

    def _in_host(self, task: Callable[[], T]) -> T:
        try:
            return self._sandbox.call_host(task, Limits(SETUP_SECONDS, Target.memory))
        except Died as death:
            last = self._sandbox.output().strip().rpartition("\n")[2]
            raise UnavailableError(f"Loading torch, it {death}. {last}".strip()) from None

    def _cause(self, death: Died) -> str:
        """Return how the process died, and the model's line at which it did."""
        path = self._subject.path if self._subject else None
        line = stacks.last_line_in(death.dump, path or "")
        return f"it {death}{f' at line {line}' if line else ''}.{_advice(death)}"


def verdict_on(
    reference: "Reference", result: "Observation | bytes | Verdict", traits: Traits, quick: bool
) -> Verdict:
    """Judge an observation, which may be pickled, or look for an excuse for an error or a crash."""
    if isinstance(result, Verdict):
        return reference.judge_failure(result)
    observation = pickle.loads(result) if isinstance(result, bytes) else result
    return reference.judge(observation, traits, quick=quick)


def _advice(death: Died) -> str:
    return _ADVICE.get(death.verdict.site, "")


def _first_run(subject: Subject) -> Unpacking:
    from fuzzer.observation.observe import unpacking_in_eager

    _references.clear()
    return unpacking_in_eager(subject)


def _hold(subject: Subject, rtol: float | None, atol: float | None) -> None:
    from fuzzer.oracle.reference import Reference

    _references.append(Reference(subject, rtol, atol))


def _judge(result: "Observation | bytes | Verdict", traits: Traits, quick: bool) -> Verdict:
    return verdict_on(_references[0], result, traits, quick)
