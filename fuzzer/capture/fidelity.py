"""Checks that the bugs which were found in a model's captured program are all that it has."""

import pickle
from collections.abc import Mapping, Set
from dataclasses import replace

import numpy as np
import torch

from fuzzer.capture.submodules import Ids
from fuzzer.observation.observe import Observation
from fuzzer.observation.values import Value
from fuzzer.oracle.alignment import paired
from fuzzer.oracle.tolerance import as_float64, tolerance
from fuzzer.run.packing import subject_of
from fuzzer.run.runner import Run, Runner
from fuzzer.triggers.symptom import symptom_of
from fuzzer.verdict import Difference, Kind, Place
from strategies.catalogue.declarations import written
from strategies.eager.trace import try_trace
from strategies.edits.excerpt import excerpt
from strategies.program.model import Leaf, Program, Ref

_REACH = 3  # the calls on each side of a faulty one that a backend is likely to fuse with it


def mismatch(
    model: Run, outputs: Mapping[Place, Value | None], program: Run, positions: Mapping[int, int]
) -> str | None:
    """Return the first way in which the model fails and the program does not, if there is one.

    `outputs` are the model's on the backend, and `positions` says where the program has each.
    """
    if not model.verdict.differences:
        is_same = symptom_of(model.verdict) == symptom_of(program.verdict)
        return None if is_same else f"the captured program lacks this: {model.verdict.explanation}"
    theirs = values_of(program)

    def explains(ours: Difference, other: Difference) -> bool:
        here, there = ours.place, other.place
        if (ours.kind, here.role, here.run > 0) != (other.kind, there.role, there.run > 0):
            return False
        if here.role == "output" and positions.get(int(here.key), there.key) != there.key:
            return False
        # The program's later calls have values of their own, so only the first can be compared.
        return here.run > 0 or _agree(ours, outputs.get(here), theirs.get(there))

    for wrong in model.verdict.differences:
        if not any(explains(wrong, other) for other in program.verdict.differences):
            return f"the accepted failures do not explain this: {wrong.summary}"
    return None


def outputs_of(run: Run, eager: Observation, runner: Runner) -> dict[Place, Value | None]:
    """Return the values of a run, each at the place that it has in eager."""
    observed = _observation(run)
    return paired(eager, observed, runner.traits)[0] if observed else {}


def values_of(run: Run) -> dict[Place, Value]:
    observed = _observation(run)
    return dict(observed.values) if observed else {}


def fused_wrongly(runner: Runner, whole: Program, faulty: Ids, all_faulty: Set[int]) -> str | None:
    """Return how some faulty calls go wrong beside their neighbours, if not as they do alone.

    The backend's result for them alone is given to the neighbours in eager. That must be what the
    backend makes of them all together. The calls of other bugs do not count as neighbours, since
    they are known to be wrong.
    """
    nearby = (_around(whole, faulty) - all_faulty).union(faulty)
    alone, near = (_without_gradients(excerpt(whole, ids)) for ids in (faulty, nearby))
    if len(near.calls) == len(alone.calls) or any(map(written, near.calls)):
        return None
    run = runner.run(subject_of(alone))
    results = [value for at, value in values_of(run).items() if at.role == "output"]
    if run.verdict.kind not in (Kind.VALUE, Kind.NONFINITE) or len(results) != len(alone.outputs):
        return None
    given = _with_results(near, dict(zip(alone.outputs, results, strict=True)), faulty)
    if not (given and try_trace(given)):
        return None
    together = runner.run(subject_of(near))
    if not (observed := _observation(together)):
        return f"beside the calls around it, an accepted call gives: {together.verdict.explanation}"
    only_values = replace(runner.traits, writes_back=False, keeps_aliasing=False)
    verdict = runner.reference(subject_of(given)).judge(observed, only_values)
    return (
        "an accepted call goes wrong in another way beside its neighbours" if verdict.kind else None
    )


def _around(whole: Program, ids: Ids) -> set[int]:
    before, after = set(ids), set(ids)
    for _ in range(_REACH):
        after |= {x.id for x in whole.calls if any(ref.id in after for ref in x.operands)}
    for _ in range(_REACH):
        before |= {ref.id for x in whole.calls if x.id in before for ref in x.operands}
    return (before | after) & {call.id for call in whole.calls}


def _without_gradients(program: Program) -> Program:
    return program.with_leaves(*(replace(x, requires_grad=False) for x in program.leaves))


def _with_results(program: Program, results: Mapping[Ref, Value], ids: Ids) -> Program | None:
    """Return the program with these values in place of some calls, unless it reads others too."""
    rest = replace(program, calls=tuple(call for call in program.calls if call.id not in ids))
    read = {*rest.outputs, *(ref for call in rest.calls for ref in call.operands)}
    if any(ref.id in ids and ref not in results for ref in read):
        return None
    leaves = {
        ref: Leaf.of(id, torch.tensor(value.array).to(getattr(torch, value.dtype)))
        for id, (ref, value) in enumerate(results.items(), program.next_id)
        if value.is_tensor
    }
    rest = rest.rewired(lambda ref: Ref(leaves[ref].id) if ref in leaves else ref)
    return replace(rest, leaves=(*rest.leaves, *leaves.values())).without_unused_leaves()


def _observation(run: Run) -> Observation | None:
    observed = pickle.loads(run.observed) if isinstance(run.observed, bytes) else run.observed
    return observed if isinstance(observed, Observation) else None


def _agree(wrong: Difference, ours: Value | None, theirs: Value | None) -> bool:
    """Whether they differ by no more than rounding did where the model was seen to be wrong."""
    if ours is None or theirs is None or ours.type != theirs.type:
        return ours is theirs
    finite = [x for x in (float(each.allowed) for each in wrong.elements) if x < np.inf]
    # A small element gets less than a large one.
    size = np.nan_to_num(np.abs(as_float64(ours.array)))
    rounding = np.minimum(max(finite, default=0) / 2, (size + np.median(size.clip(max=1))) / 100)
    return not tolerance(ours, rounding, None, None).exceeded(ours.array, theirs.array).any()
