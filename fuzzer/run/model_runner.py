"""A runner for the user's own models, whose code never runs in this process."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fuzzer.jobs import Target
from fuzzer.run.runner import Runner
from fuzzer.sandbox.eager import EagerSandbox
from fuzzer.sandbox.messages import Attempt, Request
from fuzzer.sandbox.processes import Sandbox
from fuzzer.subject import Subject
from fuzzer.verdict import Verdict

T = TypeVar("T")


class ModelRunner(Runner):
    """Judges a subject that has a path in a second sandbox, and a program as any runner does."""

    def __init__(
        self, target: Target, threads: int | None, stop: Callable[[], bool] = lambda: False
    ) -> None:
        """The backend computes with `threads`, or else with as many as torch would."""
        with ExitStack() as on_error:
            self.eager = EagerSandbox(target, stop)
            on_error.callback(self.eager.close)
            started = Sandbox(stop)  # so that the two import torch side by side
            on_error.callback(started.close)
            target = replace(target, threads=threads or self.eager.default_threads())
            super().__init__(target, stop, started)
            on_error.pop_all()

    def in_eager(self, subject: Subject, task: Callable[[Subject], T]) -> T:
        self.eager.hold(subject)
        return self.eager.ask(partial(task, subject))

    def _for_backend(self, name: str) -> "ModelRunner":
        return ModelRunner(replace(self.target, backend=name), self.target.threads, self._stop)

    def close(self) -> None:
        self.eager.close()
        super().close()

    def _run_eager(self, subject: Subject) -> None:
        if subject.path:
            self.eager.hold(subject)
        else:
            super()._run_eager(subject)

    def _request(self, subject: Subject) -> Request:
        if not subject.path:
            return super()._request(subject)
        self.eager.hold(subject)
        request = super()._request(replace(subject, unpacking=self.eager.unpacking))
        return replace(request, sealed=True)

    def _verdict(self, subject: Subject, attempt: Attempt, quick: bool = False) -> Verdict:
        if not subject.path:
            return super()._verdict(subject, attempt, quick)
        return self.eager.judge(attempt.result, self.traits, quick)
