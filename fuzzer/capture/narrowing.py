"""Brings a captured model down to the size of a drawn program, which the shrink job is made for."""

from collections.abc import Iterator
from functools import partial

from fuzzer.capture.recorder import Capture
from fuzzer.capture.submodules import part_of, submodule_cuts
from fuzzer.run.packing import PackRunner
from fuzzer.run.runner import Runner
from fuzzer.shrink.phases import SHAPES, VALUES
from fuzzer.shrink.predicate import FailurePredicate
from fuzzer.shrink.shrinker import Phase, shrink
from fuzzer.triggers.symptom import symptom_of
from fuzzer.verdict import Verdict
from strategies.eager.trace import trace
from strategies.program.model import Program

_LIGHT = 1 << 12  # the elements of a program that is as small as a drawn one


def narrowed(
    runner: Runner, captured: Capture, sizes: frozenset[int], program: Program, verdict: Verdict
) -> Iterator[Program]:
    """Yield ever smaller parts of a captured program that fail. The `sizes` vary in each.

    The whole program is run only if no part of it fails, since its source holds every weight.
    """
    packs = PackRunner(runner)
    best = whole = trace(program)
    causes = _CausePredicate(packs, verdict)
    for best in shrink(whole, causes, [Phase((partial(submodule_cuts, captured, sizes),))]):
        yield best.program
    if best is whole:
        best = trace(part_of(whole.program, tuple(whole.facts), sizes))
        if not causes.holds_alone(best):
            return
        yield best.program
    lighter = shrink(best, FailurePredicate(packs, causes.verdict), [SHAPES, VALUES])
    while best.program.elements > _LIGHT and (smaller := next(lighter, None)):
        best = smaller
        yield best.program


def may_cause(part: Verdict, whole: Verdict) -> bool:
    """Any wrong result of a part counts, since it may reach the outputs as something else."""
    return part.is_wrong_result or symptom_of(part) == symptom_of(whole)


class _CausePredicate(FailurePredicate):
    """Holds of any part of a model that may cause its failure. It runs one part at a time."""

    def shows(self, verdict: Verdict) -> bool:
        if is_cause := may_cause(verdict, self.verdict):
            self.verdict = verdict
        return is_cause

    def batch_size(self, *_: object) -> int:
        return 1
