"""The one definition of "simpler"."""

from functools import lru_cache

from strategies.catalogue.declarations import catalogue
from strategies.dtypes import ALL, COMPLEX
from strategies.eager.facts import Fact, Property, is_notable
from strategies.eager.inspection import program_facts
from strategies.eager.trace import Trace
from strategies.program.model import atoms

# A program gets these by losing a call or an output, so they do not count against it.
_SIDE_EFFECTS = {Fact(Property.NO_INPUTS), Fact(Property.RETURNS_INPUT)}


@lru_cache(maxsize=8)
def complexity(trace: Trace) -> tuple[float, ...]:
    """Return a sort key: fewer calls, then plainer calls, smaller tensors and plainer numbers."""
    program, facts = trace.program, [fact for held in trace.facts.values() for fact in held]
    arguments = [atom for call in program.calls for atom in atoms(tuple(call.arguments.values()))]
    arguments += (number.value for number in program.numbers)
    patterns = [leaf.storage.pattern()[:64].tolist() for leaf in program.leaves]
    whole = program_facts(program)
    return (
        len(program.calls),
        len(whole - _SIDE_EFFECTS),
        sum(map(is_notable, facts)),
        len(program.outputs),
        Fact(Property.RETURNS_INPUT) in whole,
        sum((ALL + COMPLEX).index(leaf.dtype) for leaf in program.leaves),
        sum(
            list(catalogue()[call.op].every_spelling).index(call.spelling) for call in program.calls
        ),
        len(program.leaves) + len(program.numbers),
        sum(bool(leaf.later) for leaf in program.leaves) + sum(n.varies for n in program.numbers),
        sum(leaf.role != "input" for leaf in program.leaves),
        sum(leaf.storage.size for leaf in program.leaves),
        sum(len(leaf.shape) + len(leaf.dynamic) + leaf.requires_grad for leaf in program.leaves),
        len(arguments) + sum(call.positional is not None for call in program.calls),
        sum(isinstance(v, tuple) for call in program.calls for v in call.arguments.values()),
        sum(fact.property not in (Property.TYPE, Property.UNIT_SIZE) for fact in facts),
        sum(map(_number_complexity, arguments)),
        sum(len(leaf.storage.data) for leaf in program.leaves),
        sum(_number_complexity(value) for pattern in patterns for value in pattern),
    )


def is_simpler(new: Trace, old: Trace) -> bool:
    """Whether `new` is simpler, and has gained no notable fact that could lead to another bug."""
    if len(new.facts) != len(old.facts):
        return len(new.facts) < len(old.facts)
    gained = [fact for id, held in new.facts.items() for fact in held - old.facts.get(id, held)]
    gained += program_facts(new.program) - program_facts(old.program) - _SIDE_EFFECTS
    return complexity(new) < complexity(old) and not any(map(is_notable, gained))


def _number_complexity(value: object) -> float:
    """Small whole numbers are the plainest."""
    if not isinstance(value, int | float):
        return 0
    if value != value or abs(value) > 1e15:
        return 100
    return len(f"{value:.6g}") + min(abs(value), 1000) / 1000
