"""Steers a campaign away from refusals and known failures, and toward what is untried."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache
from random import Random

from fuzzer.triggers.known import KnownTrigger
from fuzzer.triggers.trigger import Group
from strategies.catalogue.declarations import catalogue
from strategies.catalogue.spelling import Module
from strategies.coverage import ANY, Coverage, Tally, add
from strategies.eager.facts import Fact, Facts, Property, is_notable, key_of
from strategies.eager.inspection import program_facts
from strategies.eager.trace import Trace

RETRY = 0.03  # the least chance that anything gets, since a record of refusals may mislead
_ANY = Fact(Property.ANY)
_DRAW = 0.007  # seconds of the backend that are worth one more draw
_MIN_CHOICE, _MAX_CHOICE = 4, 16  # calls drawn for each that runs alone
_SAFE = 0.85  # a call's estimated chance to run
_NONE = Tally()


class Steering:
    """What has been learned about one build of one backend."""

    def __init__(
        self,
        coverage: Coverage,
        known: Iterable[KnownTrigger],
        cost: float = 0,
        sees_spellings: bool = True,
    ) -> None:
        """`cost` is the backend's seconds for a call. The higher, the choosier steering is.

        A backend that starts from PyTorch's own capture gets the same graph for most spellings.
        """
        self._sees_spellings = sees_spellings
        self._coverage: Coverage = {}
        self._blames: dict[str, float] = {}
        self._choice = min(_MAX_CHOICE, _MIN_CHOICE + cost / _DRAW)
        self._latest: deque[float] = deque(maxlen=100)
        self.known = list(known)
        self._single: dict[str, list[KnownTrigger]] = defaultdict(list)
        self._longer: list[KnownTrigger] = []
        # A trigger that names nothing but operators is as likely to be too wide as not.
        self._vague = {f for f, t in self.known if not any(c.facts or c.dtypes for c in t.calls)}
        for each in self.known:
            if len(each.trigger.calls) == 1 and not each.trigger.facts:
                op = each.trigger.calls[0].op
                self._single[ANY if isinstance(op, Group) else op].append(each)
            else:
                self._longer.append(each)
        # Each fact's record over the operators that work. It predicts the fact on other operators.
        self._everywhere: dict[str, Tally] = defaultdict(Tally)
        self.learn(coverage)

    def learn(self, more: Coverage) -> None:
        add(self._coverage, more)
        for (op, fact), tally in more.items():
            self._blames.pop(op, None)
            if fact == ANY or _compared(self._tally(op, _ANY)):
                self._everywhere[fact] = self._everywhere[fact].plus(tally)

    @property
    def calls(self) -> int:
        """The number of calls that this build has been given."""
        return sum(self._everywhere[ANY])

    def has_tried(self, op: str, fact: Fact) -> bool:
        return any(self._tally(op, fact))

    def in_doubt(self, op: str) -> set[str]:
        """Return the keys of an operator's facts with which some call did not pass."""
        tallies = self._coverage.items()
        return {key for (each, key), tally in tallies if each == op and tally.passed < sum(tally)}

    def refuses(self, op: str) -> bool:
        """Whether the operator has always been refused, and another spelling would not help."""
        tally = self._tally(op, _ANY)
        return not self._sees_spellings and tally.refused == sum(tally) > 0

    def untried(self) -> dict[str, float]:
        """Return weights for operators: higher if seldom tried, and lower if always refused."""
        tallies = {op: self._tally(op, _ANY) for op in catalogue()}
        usual = 1 + sum(map(sum, tallies.values())) / len(tallies)
        return {
            op: (1 + usual / (usual + 4 * sum(tally)))
            * (1 if _compared(tally) else max(RETRY, 0.6 ** (sum(tally) / _kinds(op))))
            for op, tally in tallies.items()
        }

    def proven(self) -> dict[str, float]:
        """Return weights for operators: the surer one is to run, the higher."""
        return {
            op: max(RETRY**2, self._chance_to_run(op, _ANY) ** 4)
            * (1 if _compared(self._tally(op, _ANY)) else 0.5 ** self._tally(op, _ANY).refused)
            for op in catalogue()
        }

    def curious(self, op: str, facts: Facts) -> float:
        """Return the probability of keeping a single call, which is high if much of it is new.

        It follows the call's rank among recent ones, so that the best of every `_choice` is kept.
        A call that is sure to fail stays new, since it is seldom tried, so its rank is lowered.
        """
        promise = self._promise(op, facts)
        news = sum(_worth(fact) / (1 + _tries(self._tally(op, fact))) ** 2 for fact in facts)
        self._latest.append(score := news * promise**2 * (1 if catalogue()[op].common else 0.4))
        rank = sum(other <= score for other in self._latest) / len(self._latest)
        return max(RETRY / self._choice, float(rank ** (self._choice - 1)) * promise)

    def cautious(self, op: str, facts: Facts) -> float:
        """Return the probability of keeping a call in a longer program.

        A call that is refused or wrong by itself wastes the program, even before its failure has
        been shrunk and has a trigger.
        """
        tallies = (self._tally(op, fact) for fact in facts)
        right = min((tally.passed + 0.5) / (_compared(tally) + 0.5) for tally in tallies)
        return max(RETRY, (self._promise(op, facts) ** 2 * right) ** 3)

    def admits(self, trace: Trace, random: Random) -> bool:
        """Reject most programs that contain a known trigger, unless many such have passed."""
        chances = (max(RETRY, self.innocence(op, f)) for op, f in self._triggers_met(trace))
        return random.random() < min(chances, default=1)

    def risk(self, trace: Trace) -> float:
        """Estimate the probability that the backend refuses the program or raises on it."""
        chances = (
            min(self._chance_to_run(op, fact) for fact in facts)
            for op, facts in self.records(trace)
        )
        # The least of many estimates is too low, so a call that looks safe counts as a usual one.
        return sum(1 - (max(each, self._usual) if each > _SAFE else each) for each in chances)

    def records(self, trace: Trace) -> Iterator[tuple[str, Facts]]:
        """Yield each call's operator, with the facts that the coverage counts of it."""
        whole, met = program_facts(trace.program), list(self._triggers_met(trace))
        for call in trace.program.calls:
            own = {_meets(failure) for op, failure in met if op == call.op}
            yield call.op, trace.facts[call.id] | own | whole | {_ANY}

    def innocence(self, op: str, failure: int) -> float:
        """Return the share of calls that passed although they matched the failure's trigger."""
        tally = self._tally(op, _meets(failure))
        return (tally.passed + 0.5 * (failure in self._vague)) / (sum(tally) + 1)

    def _triggers_met(self, trace: Trace) -> Iterator[tuple[str, int]]:
        """Yield each known failure whose trigger a program meets, with an operator that does so."""
        for call in trace.program.calls:
            yield from (
                (call.op, failure) for failure, _ in self._met_by(call.op, trace.facts[call.id])
            )
        for failure, trigger in self._longer:
            if ids := trigger.calls_in(trace):
                yield trace.program.call(ids[0]).op, failure
            elif ids is not None and trigger.facts:  # It needs only a form of program.
                yield ANY, failure

    @property
    def _usual(self) -> float:
        """The probability that any call is neither refused nor raises."""
        overall = self._everywhere[ANY]
        return (_compared(overall) + 29) / (sum(overall) + 30)

    def _tally(self, op: str, fact: Fact) -> Tally:
        return self._coverage.get((op, key_of(fact)), _NONE)

    def _spelled(self, op: str) -> list[Tally]:
        return [
            self._tally(op, Fact(Property.SPELLING, value=name))
            for name in catalogue()[op].spellings
        ]

    def _blame(self, op: str) -> float:
        """Return the share of an operator's refusals that no unsupported spelling explains."""
        if not self._sees_spellings:
            return 1
        if op not in self._blames:
            refused = self._tally(op, _ANY).refused
            dead = sum(tally.refused for tally in self._spelled(op) if tally.refused == sum(tally))
            self._blames[op] = 1 - dead / max(refused, 1)
        return self._blames[op]

    def _promise(self, op: str, facts: Facts) -> float:
        """Estimate the probability that a call runs, and does not hit a known failure."""
        chances = [self._chance_to_run(op, fact) for fact in facts]
        chances += (self.innocence(op, failure) for failure, _ in self._met_by(op, facts))
        return min(chances)

    def _met_by(self, op: str, facts: Facts) -> Iterator[KnownTrigger]:
        for failure, trigger in (*self._single.get(op, ()), *self._single.get(ANY, ())):
            if trigger.calls[0].matches(op, facts):
                yield KnownTrigger(failure, trigger)

    def _chance_to_run(self, op: str, fact: Fact) -> float:
        """Estimate the probability that a call with this fact is neither refused nor raises."""
        here, everywhere = self._tally(op, fact), self._everywhere.get(key_of(fact), _NONE)
        expected = (_compared(everywhere) + 4 * self._usual) / (sum(everywhere) + 4)
        excused = 0 if fact.property is Property.SPELLING else here.refused * (1 - self._blame(op))
        return (_compared(here) + 1.5 * expected) / (sum(here) - excused + 1.5)


def _meets(failure: int) -> Fact:
    return Fact(Property.KNOWN, value=str(failure))


def _compared(tally: Tally) -> int:
    return tally.passed + tally.failed


def _tries(tally: Tally) -> float:
    """Count a call that did not run as half a try, since another fact may have stopped it."""
    return (sum(tally) + _compared(tally)) / 2


@cache
def _kinds(op: str) -> int:
    """Count the function and each module. A backend may well take one and refuse another."""
    return 1 + sum(isinstance(each, Module) for each in catalogue()[op].spellings.values())


@cache
def _worth(fact: Fact) -> float:
    """Return a rough weight for how often a bug depends on a fact of this kind."""
    if is_notable(fact) or fact.property is Property.BY_KEYWORD:
        return 1
    return 0.5 if fact.property in (Property.SPELLING, Property.DTYPE) else 0.1
