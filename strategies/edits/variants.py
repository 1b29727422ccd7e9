"""Programs that differ from a given one in a single respect, to test what its failure needs."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from strategies.catalogue.declarations import catalogue
from strategies.catalogue.spelling import Module
from strategies.dtypes import ALL, BY_NAME
from strategies.eager.facts import Fact, Facts, Property, is_notable, value_of
from strategies.eager.guard import guarded
from strategies.eager.inspection import program_facts
from strategies.eager.trace import Trace
from strategies.edits.calls import exchanged, passing, plainer_calls, respelled
from strategies.edits.edit import Edit, edit
from strategies.edits.forms import plainer_forms
from strategies.edits.graph import cuts, outputs
from strategies.edits.numbers import plainer_values
from strategies.edits.shapes import as_inputs, cast, plainer_leaves, smaller_shapes
from strategies.program.model import Argument, Call, Leaf, Program, Ref, Shape
from strategies.program.storage import Storage

_ALL_BY_POSITION = 99
# The first few differ the most from each other, and so usually settle whether the dtype matters.
_DTYPES = tuple(dict.fromkeys((torch.float32, torch.int64, torch.float16, *ALL)))


def applied(trace: Trace, edits: Iterable[Edit]) -> Iterator[Trace]:
    """Yield what each edit makes of the program, where that runs in eager and is not the same."""
    results = guarded(lambda change: change(trace.program), list(dict.fromkeys(edits)))
    return (new for _, new in results if new.digest != trace.digest)


def plainer(trace: Trace) -> list[Trace]:
    """Return the programs that lack something which this one has, the most similar first."""
    passes = (outputs, plainer_forms, plainer_calls, plainer_leaves, plainer_values, cuts)
    edits = (change for propose in passes for change in propose(trace.program))
    variants = [(len(lost(trace, new)), new) for new in applied(trace, edits)]
    return [new for count, new in sorted(variants, key=lambda pair: pair[0]) if count]


def lost(old: Trace, new: Trace) -> set[tuple[int | None, Fact]]:
    """Return the facts that no longer hold, each with its call's id, or None for the program."""
    whole = program_facts(old.program) - program_facts(new.program)
    return {
        *((id, fact) for id, held in old.facts.items() for fact in held - new.facts.get(id, set())),
        *((None, fact) for fact in whole),
    }


def loses_notable_fact(old: Trace, new: Trace) -> bool:
    return any(is_notable(fact) for _, fact in lost(old, new))


def other_spellings(call: Call, facts: Facts) -> Iterator[Edit]:
    """Modules come first, since a backend most often has separate code for them."""
    spellings = catalogue()[call.op].spellings.values()
    for spelling in sorted(spellings, key=lambda each: not isinstance(each, Module)):
        if spelling.writes == (Fact(Property.IN_PLACE) in facts):
            yield edit(respelled, call.id, spelling.name)


def other_dtypes(facts: Facts) -> Iterator[Edit]:
    if dtype := _dtype(facts):
        yield from (edit(cast, dtype, other) for other in _DTYPES)


def without(fact: Fact, call: Call, trace: Trace) -> Iterator[Edit]:
    """Yield edits that remove only this fact. It is an incidental one, which shrinking keeps."""
    operands = tuple(ref.id for ref in call.operands)
    match fact.property:
        case Property.BY_KEYWORD:
            yield edit(passing, call.id, _ALL_BY_POSITION)
        case Property.TYPE:
            yield edit(exchanged, call.id, fact.argument, _dtype(trace.facts[call.id]))
        case Property.ABSENT:
            shapes = [tuple(getattr(trace.interpreter[ref], "shape", ())) for ref in call.operands]
            per_channel = ((size,) for shape in shapes for size in shape[:2])
            guesses = (call.arguments.get("normalized_shape"), *per_channel)
            for shape in dict.fromkeys(filter(None, guesses)):
                yield edit(_with_weight, call.id, fact.argument, shape)
        case Property.RANK:
            yield edit(_with_batch_axis, call.id)
        case Property.UNIT_SIZE:
            yield edit(_without_unit_sizes)
        case Property.LONG:
            yield from smaller_shapes(trace.program)
        case Property.BROADCAST if catalogue()[call.op].is_pointwise:
            yield edit(_expanded, operands)
        case Property.WEIGHT:
            yield edit(as_inputs, operands)
        case Property.NEGATIVE:
            yield edit(_with_values, torch.abs)
            yield edit(_with_values, torch.relu)  # This keeps an index in range.
        case Property.ZERO:
            yield edit(_with_values, _ones_for_zeros)


def _dtype(facts: Facts) -> torch.dtype | None:
    return BY_NAME.get(value_of(facts, Property.DTYPE) or "")


def _with_weight(program: Program, id: int, key: str, shape: Shape) -> Program:
    ones = torch.ones(shape, dtype=program.leaf(program.call(id).operands[0].id).dtype)
    leaf = Leaf.of(program.next_id, ones, "parameter")
    return program.with_leaves(leaf).with_argument(id, key, Ref(leaf.id))


def _with_batch_axis(program: Program, id: int) -> Program:
    """Put another axis in front of the call's first operand."""

    def shifted(key: str, value: Argument) -> Argument:
        return value + 1 if "dim" in key and type(value) is int and value >= 0 else value

    call = program.call(id)
    leaf = program.leaf(call.operands[0].id)
    if not leaf.is_compact or leaf.dynamic or "index" in call.arguments:
        return program
    return program.with_leaves(leaf.holding(leaf.tensor()[None])).with_call(call.mapped(shifted))


def _without_unit_sizes(program: Program) -> Program:
    def doubled(leaf: Leaf) -> Leaf:
        return leaf.holding(leaf.tensor().expand([2 if n == 1 else n for n in leaf.shape]))

    return program.with_leaves(*(doubled(leaf) for leaf in program.leaves if 1 in leaf.shape))


def _expanded(program: Program, ids: tuple[int, ...]) -> Program:
    leaves = [program.leaf(id) for id in ids]
    shape = torch.broadcast_shapes(*(leaf.shape for leaf in leaves))
    return program.with_leaves(*(leaf.holding(leaf.tensor().expand(shape)) for leaf in leaves))


def _with_values(program: Program, change: Callable[[Tensor], Tensor]) -> Program:
    def changed(old: Storage) -> Storage:
        if old.dtype == torch.bool:
            return old
        parts = old.pattern().view(old.dtype.to_real())  # of complex numbers, or else the values
        return old.holding(change(parts).view(old.dtype))

    return program.with_storages({leaf.storage: changed(leaf.storage) for leaf in program.leaves})


def _ones_for_zeros(values: Tensor) -> Tensor:
    return values.masked_fill(values == 0, 1)
