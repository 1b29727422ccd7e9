"""The sweep: the single calls that a new build of a backend gets before any are sampled.

Sampling alone leaves a third of the operators untried after ten minutes on a slow backend. So the
first pass tries every operator once in its plainest form, and the second tries each of its
spellings and arguments. One argument that is refused or wrong hides the others in its call, so
those are then tried apart. No pass draws exotic dtypes, shapes or values. An operator's finished
passes are counted in the coverage, so a campaign goes on where the last one stopped.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count, islice
from operator import attrgetter
from random import Random

from fuzzer.results import SweepProgress
from fuzzer.search.candidates import Candidate, candidates, is_float32, single_calls
from fuzzer.search.steering import Steering
from strategies.catalogue.declarations import catalogue
from strategies.coverage import Coverage, Tally
from strategies.eager.facts import Fact, Facts, Property, is_notable, key_of, value_of
from strategies.eager.trace import Trace, try_trace
from strategies.generate.sampling import ExhaustedError

_PLAIN, _VARIED, _APART = (Fact(Property.SWEPT, value=number) for number in "123")
_ARGUMENTS = Property.GIVEN, Property.EQUALS
_DRAWS_FOR_A_STEP = 6  # that are rejected before a less plain call will do
_MAX_CALLS = 12  # of one operator in one pass


class Sweep:
    def __init__(self, ops: Iterable[str], steering: Steering, random: Random) -> None:
        # Each job takes another order, so that several workers seldom do the same operators.
        shuffled = sorted(ops, key=lambda _: random.random())
        self._ops = sorted(shuffled, key=lambda op: not catalogue()[op].common)
        self._steering, self._random = steering, random
        self._drawn: Coverage = {}

    @property
    def progress(self) -> SweepProgress:
        plain, varied = (len(self._ops) - len(self._left(each)) for each in (_PLAIN, _APART))
        return SweepProgress(len(self._ops), plain, varied)

    def batch(self, size: int) -> list[Trace]:
        """Return about `size` calls. Call `commit` once they are judged."""
        passes = {_PLAIN: self._plainest, _VARIED: self._varied, _APART: self._apart}
        batch: list[Trace] = []
        for op in self._left(_PLAIN) or self._left(_APART):
            if len(batch) >= size:
                break
            current = next(each for each in passes if not self._steering.has_tried(op, each))
            batch += islice(passes[current](op), _MAX_CALLS)
            self._drawn[op, key_of(current)] = Tally(passed=1)
        return batch

    def commit(self) -> Coverage:
        """Count the last batch's operators as done, and return what to add to the coverage."""
        done, self._drawn = self._drawn, {}
        self._steering.learn(done)
        return done

    def _left(self, sweep: Fact) -> list[str]:
        return [op for op in self._ops if not self._steering.has_tried(op, sweep)]

    def _plainest(self, op: str) -> Iterator[Trace]:
        if self._steering.has_tried(op, Fact(Property.ANY)):
            return
        usual, draws = next(iter(catalogue()[op].spellings)), count()

        def keep(op: str, facts: Facts) -> float:
            # Some operators need an argument or an integer, so the bar is lowered as draws fail.
            steps = sum(map(is_notable, facts)) + (value_of(facts, Property.SPELLING) != usual)
            return steps + (not is_float32(facts)) <= next(draws) // _DRAWS_FOR_A_STEP

        with suppress(ExhaustedError):
            if trace := try_trace(next(single_calls(op, keep, self._random, attempts=20))):
                yield trace

    def _varied(self, op: str) -> Iterator[Trace]:
        """Yield a few calls that have, between them, every argument and the untried spellings."""
        steering = self._steering

        def is_wanted(fact: Fact) -> bool:
            if fact.property is Property.SPELLING:
                return not (steering.has_tried(op, fact) or steering.refuses(op))
            return fact.property in _ARGUMENTS

        drawn = candidates(op, is_wanted, self._random)
        covered: set[Fact] = set()
        # What no call tests well is still tried.
        for facts_of in (attrgetter("tests"), attrgetter("has")):
            while gains := {each: len(new) for each in drawn if (new := facts_of(each) - covered)}:
                best = max(gains, key=gains.__getitem__)
                covered |= facts_of(best)
                yield best.trace

    def _apart(self, op: str) -> Iterator[Trace]:
        """Yield the plainest call with each argument that was in a call which did not pass."""
        doubted = self._steering.in_doubt(op)
        if not doubted or self._steering.refuses(op):
            return

        def is_wanted(fact: Fact) -> bool:
            return fact.property in _ARGUMENTS and key_of(fact) in doubted

        drawn = candidates(op, is_wanted, self._random)
        drawn.sort(key=_notable_facts)
        plainest = {fact: each.trace for each in reversed(drawn) for fact in sorted(each.tests)}
        yield from dict.fromkeys(plainest.values())


def _notable_facts(candidate: Candidate) -> int:
    (facts,) = candidate.trace.facts.values()
    return sum(map(is_notable, facts))
