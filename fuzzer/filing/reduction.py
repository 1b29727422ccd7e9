"""One run of the shrinker on a failing program, and what was learned on the way."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from fuzzer.identity.evidence import Evidence
from fuzzer.shrink.predicate import FailurePredicate
from fuzzer.shrink.shrinker import Phase, shrink
from fuzzer.triggers.trigger import Trigger
from fuzzer.verdict import Verdict
from strategies.eager.trace import Trace


class Reduction:
    def __init__(
        self,
        start: Evidence,
        first: Trace,
        stage: str | None,
        tries: int,
        avoided: Iterable[Trigger],
        passed: set[str],
    ) -> None:
        """`first` is to be shrunk for as long as it fails, after `stage`, as the suspect does.

        `start` is the evidence on that suspect. The other arguments are the predicate's.
        """
        self.start = start
        self.failing = [first]  # the programs that it went through, the simplest last
        verdict = start.blame.verdict if stage else start.verdict
        packs = start.packs.stopping_after(stage)
        self.predicate = FailurePredicate(
            packs, verdict, avoided=avoided, tries=tries, passed=passed
        )

    @property
    def best(self) -> Trace:
        return self.failing[-1]

    def steps(self, phases: Sequence[Phase], may_go_on: Callable[[], bool]) -> Iterator[Trace]:
        """Yield ever simpler programs. The last one also fails outside any pack."""
        predicate, first = self.predicate, self.best
        for simpler in shrink(first, predicate, phases):
            self.failing.append(simpler)
            yield simpler
            if not may_go_on():
                break
        if self.best is not first and predicate.may_pack and not predicate.holds_alone(self.best):
            predicate.distrust_packs()  # It failed only because of its neighbours in a pack.
            self.failing = [next(filter(predicate.holds_alone, self.failing[-2:0:-1]), first)]
            yield from self.steps(phases, may_go_on)

    def upstream(self) -> Trace | None:
        """Return a part of the program that has a wrong result already, and so causes the rest."""
        others = self.predicate.others.values()
        parts = (part for part, verdict in others if verdict.is_wrong_result)
        return next((part for part in parts if set(part.facts) < set(self.best.facts)), None)

    def other_bugs(self) -> Iterator[tuple[Trace, Verdict]]:
        """Yield the other failures that were met, except those that are likely to be this bug.

        Two bugs seldom need the same several calls together. So a variant that still has them all
        is left out, unless it shows as a wrong result what we have seen only as an error.
        """
        calls, is_loud = self.best.facts.keys(), not self.predicate.verdict.is_wrong_result
        for other, verdict in self.predicate.others.values():
            has_the_calls = len(calls) > 1 and calls <= other.facts.keys()
            if not has_the_calls or (verdict.is_wrong_result and is_loud):
                yield other, verdict
