"""The shrinker: it makes a program simpler for as long as a predicate holds of it.

It knows nothing of backends or failures. Campaigns, `check --shrink` and the recognition of known
failures all use it, each with its own predicate and phases.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Protocol

from fuzzer.shrink.complexity import complexity, is_simpler
from strategies.eager.guard import guarded
from strategies.eager.trace import Trace
from strategies.edits.edit import Edit
from strategies.program.model import Program

Pass = Callable[[Program], Iterable[Edit]]
"""Proposes edits of one kind, the boldest first."""

_ROUNDS = 3
_MAX_COMBINED = 12  # edits that are tried together after each has worked alone
# Candidates are built a window at a time, and the simplest of a window are tried first. Building
# one runs it in eager, so the window shrinks to a single candidate for a large program.
_MAX_WINDOW, _WINDOW_ELEMENTS = 96, 1 << 20


class Predicate(Protocol):
    def admits(self, candidate: Trace) -> bool:
        """Whether the candidate is worth a test. This must be cheap."""

    def batch_size(self, best: Trace, misses: int) -> int:
        """How many candidates to test at once, after so many batches in a row without a gain."""

    def holding(self, candidates: Sequence[Trace], best: Trace) -> list[Trace]:
        """Return the candidates of which the predicate holds."""


@dataclass(frozen=True)
class Phase:
    passes: tuple[Pass, ...]
    patience: float = math.inf  # the seconds without a gain after which the phase gives up


def shrink(start: Trace, predicate: Predicate, phases: Sequence[Phase]) -> Iterator[Trace]:
    """Yield ever simpler programs of which the predicate holds, until no edit helps."""
    best = start
    rejected: set[Edit] = set()
    for _ in range(_ROUNDS):
        before = best
        for phase in phases:
            for simpler in _run_phase(best, predicate, phase, rejected):
                yield (best := simpler)
        if best is before:
            return
        if len(best.program.calls) > 1:  # An edit of one call may have made room for another's.
            rejected.clear()


def _run_phase(
    best: Trace, predicate: Predicate, phase: Phase, rejected: set[Edit]
) -> Iterator[Trace]:
    misses, gained_at = 0, time.monotonic()
    combined: list[Trace] = []
    candidates = _candidates(best, predicate, phase, rejected)
    while misses < 2 or time.monotonic() - gained_at < phase.patience:
        batch = list(islice(candidates, predicate.batch_size(best, misses)))
        if not (batch or combined):
            return
        holding = predicate.holding([*combined, *(trace for _, trace in batch)], best)
        rejected.update(edit for edit, trace in batch if trace not in holding)
        misses, combined = misses + 1, []
        if holding:
            best = min(holding, key=complexity)
            yield best
            # Edits that each keep the predicate are likely to keep it together.
            worked = [edit for edit, trace in batch if trace in holding][:_MAX_COMBINED]
            if len(worked) > 1:
                results = guarded(partial(_simplified, best), [worked])
                combined = [trace for _, trace in results if predicate.admits(trace)]
            misses, gained_at = 0, time.monotonic()
            candidates = _candidates(best, predicate, phase, rejected)


def _candidates(
    best: Trace, predicate: Predicate, phase: Phase, rejected: set[Edit]
) -> Iterator[tuple[Edit, Trace]]:
    """Yield the simpler programs that one edit makes of `best`. Each is built only when needed."""
    proposed = dict.fromkeys(edit for propose in phase.passes for edit in propose(best.program))
    chains = ([edit] for edit in proposed if edit not in rejected)
    size = max(1, min(_MAX_WINDOW, _WINDOW_ELEMENTS // max(best.program.elements, 1)))
    seen = set()
    while window := list(islice(chains, size)):
        built = guarded(partial(_simplified, best), window)
        for (edit,), trace in sorted(built, key=lambda candidate: complexity(candidate[1])):
            if trace.digest not in seen and predicate.admits(trace):
                seen.add(trace.digest)
                yield edit, trace


def _simplified(start: Trace, edits: list[Edit]) -> Trace | None:
    """Apply those of the edits that make the program simpler. Return None if none does."""
    best = start
    for edit in edits:
        if (new := edit(best.program)) and is_simpler(new, best):
            best = new
    return None if best is start else best
