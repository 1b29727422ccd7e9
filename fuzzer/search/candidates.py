"""Draws the calls of one operator from which the sweep chooses, and says what each would test.

A backend that ignores an argument passes on a call where the argument makes no difference, such as
`ceil_mode=True` on a size that the stride divides. So each is also run in eager without it.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from torch import Tensor

from fuzzer.triggers.assessment import MODEL_DTYPES, is_exotic
from strategies.eager.facts import Fact, Facts, Property, value_of
from strategies.eager.guard import holding
from strategies.eager.trace import Trace, try_trace
from strategies.edits.calls import omitting
from strategies.edits.edit import edit
from strategies.generate.builder import KeepProbability
from strategies.generate.sampling import ExhaustedError, stream
from strategies.generate.strategy import Bias, programs
from strategies.program.model import Program

_CHOICE = 3  # calls in float32 that are drawn with each argument


@dataclass(frozen=True)
class Candidate:
    trace: Trace
    has: Facts  # of those that are wanted
    tests: Facts  # the same if the call is on float32, less the arguments that make no difference


def candidates(op: str, is_wanted: Callable[[Fact], bool], random: Random) -> list[Candidate]:
    """Return calls that are not exotic, and have between them the wanted facts that turn up."""
    seen: Counter[tuple[Fact, bool]] = Counter()

    def keep(op: str, facts: Facts) -> float:
        is_usual = is_float32(facts)
        wanted = filter(is_wanted, facts)
        is_new = any(
            seen[f, is_usual] < (_CHOICE if f.argument and is_usual else 1) for f in wanted
        )
        return is_new and not any(map(is_exotic, facts))

    drawn: dict[Trace, Facts] = {}
    with suppress(ExhaustedError):
        for trace in filter(None, map(try_trace, single_calls(op, keep, random, attempts=1))):
            (facts,) = trace.facts.values()
            seen.update((fact, is_float32(facts)) for fact in facts)
            drawn[trace] = frozenset(filter(is_wanted, facts))
    usual = [trace for trace in drawn if is_float32(*trace.facts.values())]
    given = [(trace, key) for trace in usual for key in {f.argument for f in drawn[trace]} if key]
    effective = set(holding(lambda pair: _makes_a_difference(*pair), given))

    def tests(trace: Trace) -> Facts:
        facts = (f for f in drawn[trace] if not f.argument or (trace, f.argument) in effective)
        return frozenset(facts if trace in usual else ())

    return [Candidate(trace, has, tests(trace)) for trace, has in drawn.items()]


def single_calls(
    op: str, keep: KeepProbability, random: Random, attempts: int
) -> Iterator[Program]:
    strategy = programs([op], MODEL_DTYPES, 1, Bias(keep_probability=keep, is_plain=True, tupled=0))
    return stream(strategy, random.getrandbits(64), attempts)


def is_float32(facts: Facts) -> bool:
    """Whether a call reads float32, or no tensor at all."""
    return value_of(facts, Property.DTYPE) in ("float32", None)


def _makes_a_difference(trace: Trace, key: str) -> bool:
    (call,) = trace.program.calls
    without = edit(omitting, call.id, (key,))(trace.program)
    return without is None or _results(without) != _results(trace)


def _results(trace: Trace) -> list[object]:
    values = (trace.interpreter[ref] for ref in trace.program.outputs)
    return [(x.dtype, x.tolist()) if isinstance(x, Tensor) else x for x in values]
