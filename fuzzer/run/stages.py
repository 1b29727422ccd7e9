"""Finds the first stage of a backend that is wrong on a subject."""

from collections.abc import Callable
from dataclasses import dataclass

from fuzzer.backends.base import Stage
from fuzzer.run.runner import Runner
from fuzzer.subject import Subject
from fuzzer.verdict import Kind, Outcome, Verdict


@dataclass(frozen=True)
class Blame:
    """The stage at fault, and how the program fails there."""

    stage: Stage  # It has no name if the stages could not be told apart.
    verdict: Verdict
    # The name to run it by, which is quicker than the whole backend. None runs the whole backend.
    stop_after: str | None = None


def first_wrong_stage(
    runner: Runner,
    subject: Subject,
    verdict: Verdict,
    likely: str | None = None,
    judge: Callable[[str], Verdict] | None = None,
) -> Blame:
    """Search the stages, given the verdict of the whole backend.

    The search starts beside the `likely` stage, or else the last. `judge` gives the subject's
    verdict after a stage, for a caller that knows some of them already.
    """
    stages = runner.stages_of(subject) or (Stage(""),)
    blame, wrong, right = Blame(stages[-1], verdict), len(stages) - 1, -1
    start = next((index for index, stage in enumerate(stages) if stage.name == likely), wrong)
    untried = [] if verdict.kind is Kind.TIMEOUT else list(range(wrong))
    untried = [index for index in untried if not stages[index].is_broken]
    while untried:
        nearest = min(untried, key=lambda index: abs(index - start))
        stage = stages[nearest]
        found = judge(stage.name) if judge else runner.judge(subject, stage=stage.name)
        if found.outcome is Outcome.PASS:
            right = nearest
        elif _leads_to(found, verdict):
            blame, wrong = Blame(stage, found, stage.name), nearest
        untried = [index for index in untried if right < index < wrong and index != nearest]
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
