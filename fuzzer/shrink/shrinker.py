"""Makes a failing program simpler, for as long as it fails in the same way."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from fuzzer.shrink.calls import plainer_calls
from fuzzer.shrink.crash_guard import CrashGuard
from fuzzer.shrink.edits import Edit, complexity, is_simpler
from fuzzer.shrink.graph import cuts, outputs
from fuzzer.shrink.numbers import plainer_values
from fuzzer.shrink.predicate import FailurePredicate
from fuzzer.shrink.shapes import plainer_leaves, smaller_shapes
from strategies.eager.trace import Trace
from strategies.program.model import Program
from strategies.program.render import source

Pass = Callable[[Program], Iterable[Edit]]

# Values come last: plain ones can hide a failure that a change of shape would have kept.
_STAGES: tuple[tuple[Pass, ...], ...] = (
    (cuts,),
    (outputs, plainer_calls, plainer_leaves),
    (smaller_shapes,),
    (plainer_values,),
)
_COSMETIC = _STAGES[2:]
_PATIENCE = 5.0  # seconds without a gain, after which shapes or values are small enough
_ROUNDS = 3
_PACKED_CALLS = 32


@dataclass
class Shrinker:
    best: Trace
    predicate: FailurePredicate
    guard: CrashGuard
    _rejected: set[Edit] = field(default_factory=set)

    def improvements(self) -> Iterator[Trace]:
        """Each simpler program as it is found. It ends once no edit helps."""
        for _ in range(_ROUNDS):
            before = self.best
            for passes in _STAGES:
                yield from self._exhaust(passes, _PATIENCE if passes in _COSMETIC else math.inf)
            if self.best is before:
                return
            if len(self.best.program.calls) > 1:  # one call's edits may have freed another's
                self._rejected.clear()

    def cut(self) -> Iterator[Trace]:
        return self._exhaust(_STAGES[0])

    def _exhaust(self, passes: tuple[Pass, ...], patience: float = math.inf) -> Iterator[Trace]:
        # A wrong result is told apart within a pack, whereas an error spoils it. Either way
        # the first candidates are the likeliest, and packs grow for as long as they pass.
        misses, gained = 0, time.monotonic()
        combined: list[Trace] = []
        candidates = self._candidates(passes)
        while candidates and (misses < 2 or time.monotonic() - gained < patience):
            most = max(1, _PACKED_CALLS // max(1, len(self.best.program.calls)))
            width = 4 * 3**misses if self.predicate.shows_in_packs else 4 ** max(0, misses - 1)
            batch = candidates[: min(width, most)]
            failing = self.predicate.failing([*combined, *(trace for _, trace in batch)], self.best)
            good = [(edit, trace) for edit, trace in batch if trace in failing]
            self._rejected |= {edit for edit, _ in batch} - {edit for edit, _ in good}
            misses, combined = 0 if failing else misses + 1, []
            if not failing:
                del candidates[: len(batch)]
                continue
            self.best = min(failing, key=complexity)
            # Edits that kept the failure one by one are likely to keep it together.
            chains = [[edit for edit, _ in good[:12]]] if len(good) > 1 else []
            combined = [trace for _, trace in self._applied(chains)]
            yield self.best
            gained = time.monotonic()
            candidates = self._candidates(passes)

    def _candidates(self, passes: tuple[Pass, ...]) -> list[tuple[Edit, Trace]]:
        """The simplest first."""
        found: dict[str, tuple[Edit, Trace]] = {}
        proposed = dict.fromkeys(edit for propose in passes for edit in propose(self.best.program))
        for (edit,), new in self._applied([[e] for e in proposed if e not in self._rejected]):
            if not self.predicate.has_cleared(text := source(new.program)):
                found.setdefault(text, (edit, new))
        return sorted(found.values(), key=lambda candidate: complexity(candidate[1]))

    def _applied(self, chains: list[list[Edit]]) -> Iterator[tuple[list[Edit], Trace]]:
        """What each chain of edits makes of the best program, if that is simpler and fair."""
        simplified = partial(_simplified, self.best)
        for chain in self.guard.kept(chains, simplified):
            if (new := simplified(chain)) and self.predicate.is_fair(new):
                yield chain, new


def _simplified(first: Trace, edits: list[Edit]) -> Trace | None:
    best = first
    for edit in edits:
        if (new := edit(best.program)) and is_simpler(new, best):
            best = new
    return None if best is first else best
