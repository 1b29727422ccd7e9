"""The functions that calls such as `vmap`, `cond` and a loop take as arguments.

The calls of a program stay in one flat list. An argument that is a function is a reference to a
result, and stands for the calls that lead from the operand `input` to that result. Those calls are
written inside a `def`, and at the top level only if something else reads them.

So the body of a function is drawn, checked, described and shrunk like any other calls. When it is
drawn it runs once on `input` itself, which gives its calls their facts.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from strategies.program.model import Call, Program, Ref

FUNCTION_KEYS = ("function", "otherwise")  # the arguments that are functions
MAX_DEPTH = 3  # of functions within functions


@dataclass(frozen=True)
class Body:
    """One function. If it has no calls, it returns a copy of its parameter."""

    parameter: Ref
    calls: tuple[Call, ...]
    result: Ref
    free: frozenset[Ref]  # what it reads from the code around it


def bodies(call: Call, calls: Mapping[int, Call], depth: int = 1) -> dict[str, Body]:
    """Return the functions of a call by key. `calls` holds all the calls before it, in order."""
    found = {}
    for key in filter(call.arguments.__contains__, FUNCTION_KEYS):
        parameter, result = call.arguments["input"], call.arguments[key]
        if not (isinstance(parameter, Ref) and isinstance(result, Ref)) or depth > MAX_DEPTH:
            raise ValueError(f"{key} is no function of a tensor, or is nested too deeply")
        inside, needed = [], {result}
        for inner in reversed(_dependents(parameter, calls.values())):
            if own := {ref for ref in needed if ref.id == inner.id}:
                inside.append(inner)
                needed = needed - own | _reads(inner, calls, depth + 1)
        found[key] = Body(parameter, tuple(inside[::-1]), result, frozenset(needed - {parameter}))
    return found


def without_functions(call: Call) -> Call:
    return call.without(FUNCTION_KEYS) if FUNCTION_KEYS[0] in call.arguments else call


def enclosed(calls: Iterable[Call]) -> set[int]:
    """Return the ids of the calls that lie in some function."""
    by_id = {call.id: call for call in calls}
    holders = (call for call in by_id.values() if FUNCTION_KEYS[0] in call.arguments)
    functions = (body for call in holders for body in bodies(call, by_id).values())
    return {call.id for body in functions for call in body.calls}


def top_level(program: Program) -> tuple[Call, ...]:
    """Return the calls that `forward` itself makes."""
    if not (inner := enclosed(program.calls)):
        return program.calls
    by_id = {call.id: call for call in program.calls}
    outer, needed = [], {ref.id for ref in program.outputs}
    for call in reversed(program.calls):
        if call.id in needed or call.id not in inner:
            outer.append(call)
            needed.update(ref.id for ref in _reads(call, by_id))
    return tuple(reversed(outer))


def reconnected(call: Call, calls: Mapping[int, Call]) -> Call:
    """Repair a call whose functions no longer depend on its `input`, because calls were removed.

    Its `input` becomes the operand from which the remaining calls start. A function with no calls
    left returns a copy of its parameter.
    """
    functions = bodies(call, calls)
    if all(body.calls for body in functions.values()):
        return call
    starts = (body.result for body in functions.values() if body.result.id in calls)
    if not any(body.calls for body in functions.values()) and (start := next(starts, None)):
        while start.id in calls and calls[start.id].operands:
            start = calls[start.id].operands[0]
        call = replace(call, arguments={**call.arguments, "input": start})
    lost = (key for key, body in bodies(call, calls).items() if not body.calls)
    copies = dict.fromkeys(lost, call.arguments["input"])
    return replace(call, arguments={**call.arguments, **copies})


def _reads(call: Call, calls: Mapping[int, Call], depth: int = 1) -> set[Ref]:
    free = (body.free for body in bodies(call, calls, depth).values())
    return set(without_functions(call).operands).union(*free)


def _dependents(parameter: Ref, calls: Iterable[Call]) -> list[Call]:
    """Return the calls that depend on the parameter, and the constants made just before them."""
    found: dict[int, Call] = {}
    constants: dict[int, Call] = {}
    for call in calls:
        if any(ref == parameter or ref.id in found for ref in call.operands):
            found |= {**constants, call.id: call}
        constants = {**constants, call.id: call} if call.op == "tensor" else {}
    return list(found.values())
