"""The sweep: the single calls that a new build of a backend gets before any are sampled.

Sampling alone leaves a third of the operators untried after ten minutes on a slow backend. So the
first pass tries every operator once in its plainest form, and the second tries each of its
spellings and arguments. Neither draws exotic dtypes, shapes or values. An operator's finished
passes are counted in the coverage, so a campaign goes on where the last one stopped.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from random import Random

from fuzzer.identity.priority import MODEL_DTYPES, is_exotic
from fuzzer.jobs import SweepProgress
from fuzzer.search.steering import Steering
from strategies.catalogue.declarations import catalogue
from strategies.coverage import Coverage, Tally
from strategies.eager.facts import Fact, Facts, Property, is_notable, key_of, value_of
from strategies.eager.trace import Trace, try_trace
from strategies.generate.builder import KeepProbability
from strategies.generate.sampling import ExhaustedError, stream
from strategies.generate.strategy import Bias, programs
from strategies.program.model import Program

_PASSES = _PLAIN, _VARIED = Fact(Property.SWEPT, value="1"), Fact(Property.SWEPT, value="2")
_ARGUMENTS = Property.GIVEN, Property.EQUALS
_DRAWS_FOR_A_STEP = 6  # that are rejected before a less plain call will do
_MAX_VARIED = 12  # calls of one operator in the second pass
_CHOICE = 2  # calls are drawn with each untried fact, so that those with the most can be picked


class Sweep:
    def __init__(self, ops: Iterable[str], steering: Steering, random: Random) -> None:
        # Each job takes another order, so that several workers seldom do the same operators.
        shuffled = sorted(ops, key=lambda _: random.random())
        self._ops = sorted(shuffled, key=lambda op: not catalogue()[op].common)
        self._steering, self._random = steering, random
        self._drawn: Coverage = {}

    @property
    def progress(self) -> SweepProgress:
        plain, varied = (len(self._ops) - len(self._left(each)) for each in _PASSES)
        return SweepProgress(len(self._ops), plain, varied)

    def batch(self, size: int) -> list[Trace]:
        """Return about `size` calls of the current pass. Call `commit` once they are judged."""
        current = _PLAIN if self._left(_PLAIN) else _VARIED
        batch: list[Trace] = []
        for op in self._left(current):
            if len(batch) >= size:
                break
            with suppress(ExhaustedError):
                for program in self._plainest(op) if current is _PLAIN else self._varied(op):
                    batch += filter(None, [try_trace(program)])
            self._drawn[op, key_of(current)] = Tally(passed=1)
        return batch

    def commit(self) -> Coverage:
        """Count the last batch's operators as done, and return what to add to the coverage."""
        done, self._drawn = self._drawn, {}
        self._steering.learn(done)
        return done

    def _left(self, sweep: Fact) -> list[str]:
        return [op for op in self._ops if not self._steering.has_tried(op, sweep)]

    def _plainest(self, op: str) -> Iterator[Program]:
        if self._steering.has_tried(op, Fact(Property.ANY)):
            return
        usual, draws = next(iter(catalogue()[op].spellings)), count()

        def keep(op: str, facts: Facts) -> float:
            # Some operators need an argument or an integer, so the bar is lowered as draws fail.
            steps = sum(map(is_notable, facts)) + (value_of(facts, Property.SPELLING) != usual)
            steps += value_of(facts, Property.DTYPE) not in ("float32", None)
            return steps <= next(draws) // _DRAWS_FOR_A_STEP

        yield next(self._stream(op, keep, attempts=20))

    def _varied(self, op: str) -> Iterator[Program]:
        """Yield a few calls that have, between them, the untried spellings and arguments."""
        drawn: list[tuple[Program, set[Fact]]] = []
        untried: set[Fact] = set()
        seen: Counter[Fact] = Counter()
        has_tried = self._steering.has_tried
        swept = _ARGUMENTS if self._steering.refuses(op) else (*_ARGUMENTS, Property.SPELLING)

        def keep(op: str, facts: Facts) -> float:
            nonlocal untried
            untried = {f for f in facts if f.property in swept and not has_tried(op, f)}
            return any(seen[f] < _CHOICE for f in untried) and not any(map(is_exotic, facts))

        with suppress(ExhaustedError):
            for program in self._stream(op, keep, attempts=1):
                drawn.append((program, untried))
                seen.update(untried)
        left = set(seen)
        for _ in range(_MAX_VARIED):
            if not left:
                return
            program, facts = max(drawn, key=lambda each: len(each[1] & left))
            left -= facts
            yield program

    def _stream(self, op: str, keep: KeepProbability, attempts: int) -> Iterator[Program]:
        bias = Bias(keep_probability=keep, is_plain=True)
        strategy = programs([op], MODEL_DTYPES, 1, bias)
        return stream(strategy, self._random.getrandbits(64), attempts)
