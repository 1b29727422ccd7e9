"""Cuts a model into small programs: each distinct call, alone and with the calls that feed it."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from fuzzer.capture.recorder import capture
from fuzzer.case import read_case
from fuzzer.jobs import Fragment, Likeness, Use
from fuzzer.subject import Subject
from strategies.catalogue.declarations import operators_with, written
from strategies.dtypes import BY_NAME, name_of
from strategies.eager.interpreter import Interpreter, InvalidProgramError
from strategies.edits.sizes import sampled, within_budget
from strategies.encoding import to_json
from strategies.errors import InputError
from strategies.program.model import Call, Leaf, Program, Ref
from strategies.source.functions import top_level

_CHAIN = 4  # calls at most, which is enough for most of the patterns that optimisers fuse


def like_model(name: str, subject: Subject) -> tuple[Likeness, list[str]]:
    """Run the model. Return what it uses, and the operators that had to be left out."""
    captured = capture(subject)
    try:
        distinct = _distinct(captured.program)
    except InvalidProgramError as error:
        raise InputError(f"its calls do not run apart from the model: {error}") from error
    parts = [(program, Use(name, captured.place(id))) for program, id in distinct]
    return _likeness(parts), sorted({gap.operator for gap in captured.gaps})


def like_case(name: str, text: bytes) -> tuple[Likeness, list[str]]:
    """Return a case's program, with its fragments if it is long."""
    program = replace(read_case(text, name).program, invalid=None)
    is_long = len(program.calls) > _CHAIN and len(top_level(program)) == len(program.calls)
    parts = [part for part, _ in _distinct(program)] if is_long else []
    return _likeness([(each, None) for each in (program, *parts)]), []


def _likeness(parts: Sequence[tuple[Program, Use | None]]) -> Likeness:
    small = [(program, use) for each, use in parts if (program := within_budget(each))]
    calls = (call for program, _ in small for call in program.calls)
    if not (ops := {call.op for call in calls} & operators_with().keys()):
        raise InputError("it makes no call that `dissent ops` lists")
    dtypes = {name_of(leaf.dtype) for program, _ in small for leaf in program.leaves} & {*BY_NAME}
    fragments = tuple(Fragment(to_json(program), use) for program, use in small)
    return Likeness(tuple(sorted(ops)), tuple(sorted(dtypes or ["float32"])), fragments)


def _distinct(whole: Program) -> list[tuple[Program, int]]:
    """Return each fragment once, with the id of the first call that ends it."""
    interpreter = Interpreter.loaded(whole)
    calls: dict[int, Call] = {}
    found: dict[str, tuple[Program, int]] = {}
    for call in whole.calls:
        interpreter.run(call)
        calls[call.id] = call
        for chain in ([call], _chain(call, calls)):
            if program := _fragment(chain, interpreter):
                gist = repr((program.leaves, program.calls))  # all but the values
                found.setdefault(gist, (program, call.id))
    return list(found.values())


def _chain(last: Call, calls: dict[int, Call]) -> list[Call]:
    """Return a call and the nearest of the calls that it depends on, in their order."""
    ids = [last.id]
    for id in ids:
        sources = dict.fromkeys(ref.id for ref in calls[id].operands if ref.id in calls)
        ids += [source for source in sources if source not in ids][: _CHAIN - len(ids)]
    return [calls[id] for id in sorted(ids)]


def _fragment(calls: Sequence[Call], interpreter: Interpreter) -> Program | None:
    """Return these calls as a program, or None if they read a result that is not a tensor.

    Its ids start at zero, so the same calls of two layers make the same program.
    """
    ids = {call.id: id for id, call in enumerate(calls)}
    read = dict.fromkeys(ref for call in calls for ref in call.operands)
    leaves: dict[Ref, Leaf] = {}
    for ref in (ref for ref in read if ref.id not in ids):
        if not isinstance(tensor := interpreter[ref], Tensor):
            return None
        role = interpreter.leaves[ref.id].role if ref.id in interpreter.leaves else "input"
        leaves[ref] = replace(sampled(len(ids) + len(leaves), tensor), role=role)

    def renamed(ref: Ref) -> Ref:
        return Ref(leaves[ref].id) if ref in leaves else Ref(ids[ref.id], ref.path)

    results = (ref for ref, value in interpreter.results(calls[-1]) if isinstance(value, Tensor))
    outputs = dict.fromkeys(map(renamed, written(calls[-1]) or results))
    own = tuple(replace(call.rewired(renamed), id=ids[call.id]) for call in calls)
    return Program(tuple(leaves.values()), own, tuple(outputs))
