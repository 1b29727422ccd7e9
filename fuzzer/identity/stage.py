"""Finds the first stage of a backend that is wrong on a program."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from fuzzer.backends.base import Backend, Stage
from fuzzer.identity.symptom import symptom_of
from fuzzer.run.observation import BackendError, observe
from fuzzer.run.runner import Runner
from fuzzer.run.tracing import Execution, tracing
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Outcome, Verdict

# Tracers, compilers and `torch.device(...)` all see calls through `__torch_function__`. A few of
# PyTorch's functions lose an argument on that path, and no backend is to blame for those.
TORCH_FUNCTION = Stage(
    "torch-function",
    ("torch/nn/functional.py", "torch/functional.py", "torch/_tensor.py"),
    is_shared=True,
)


@dataclass(frozen=True)
class Blame:
    """The stage at fault, and how the program fails there."""

    stage: Stage  # It has no name if the stages could not be told apart.
    verdict: Verdict
    # The name to run it by, which is quicker than the whole backend. None runs the whole backend.
    stop_after: str | None = None
    execution: Execution | None = None  # if the run that showed it was traced


def first_wrong_stage(runner: Runner, subject: Subject, verdict: Verdict) -> Blame:
    """Bisect the stages, given the verdict of the whole backend."""
    if verdict.is_wrong_result and (blame := _under_torch_function(runner, subject, verdict)):
        return blame
    stages = runner.stages_of(subject) or (Stage(""),)
    blame, wrong, right = Blame(stages[-1], verdict), len(stages) - 1, -1
    untried = [] if verdict.kind is Kind.TIMEOUT else list(range(wrong))
    untried = [index for index in untried if not stages[index].is_broken]
    while untried:
        middle = untried.pop(len(untried) // 2)
        stage = stages[middle]
        found, execution = runner.trace(subject, stage.name, stage.sources)
        if found.outcome is Outcome.PASS:
            right = middle
        elif _leads_to(found, verdict):
            blame, wrong = Blame(stage, found, stage.name, execution), middle
        untried = [index for index in untried if right < index < wrong]
    if wrong == right + 1:
        return blame
    # A stage in between refused the program, so the fault may lie in any of these.
    sources = tuple(source for stage in stages[right + 1 : wrong + 1] for source in stage.sources)
    return Blame(Stage("", sources), blame.verdict, blame.stop_after)


def _leads_to(early: Verdict, final: Verdict) -> bool:
    """Whether a failure of an early stage can be the cause of the whole backend's.

    A stage runs its graph with a stand-in, such as a reference evaluator, which has gaps of its
    own. So its error cannot explain a result that the real runtime went on to compute, unless that
    has a wrong shape or dtype, which a stand-in may well check.
    """
    may_be_checked = final.kind not in (Kind.VALUE, Kind.NONFINITE, Kind.MUTATION, Kind.ALIAS)
    return early.outcome is Outcome.FAIL and (early.is_wrong_result or may_be_checked)


class _PassThrough(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return func(*args, **kwargs or {})


def _under_torch_function(runner: Runner, subject: Subject, verdict: Verdict) -> Blame | None:
    """Blame PyTorch if eager goes wrong in the same way under a mode that changes nothing."""
    execution: Execution = {}

    def run(model: nn.Module, inputs: list[Any]) -> Any:
        nonlocal execution
        with tracing(TORCH_FUNCTION.sources) as execution, _PassThrough():
            return model(*inputs)

    eager = Backend(TORCH_FUNCTION.name, run, traits=runner.traits, is_reference=True)
    try:
        observed = observe(subject, eager)
    except BackendError:
        return None
    found = runner.reference(subject).judge(observed, runner.traits)
    if symptom_of(found) != symptom_of(verdict):
        return None
    return Blame(TORCH_FUNCTION, verdict, execution=execution)
