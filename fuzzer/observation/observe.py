"""One run of a subject, in eager or on a backend, and everything that can be seen of it."""

import random
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fuzzer.backends.base import Backend, Compiled, Inputs, Traits, uncompiled
from fuzzer.observation.flattening import Keywords, call, keywords_of, run_fitted, unpacking_of
from fuzzer.observation.memory import Memory, memory_of
from fuzzer.observation.snapshot import share_values
from fuzzer.observation.value_sets import fill, overwrite
from fuzzer.observation.values import Value, leaves, names, outline, tensor_leaves, value_of
from fuzzer.subject import Subject, Unpacking, ValueSet, loaded, snapshot_of
from fuzzer.verdict import Place
from strategies.eager.branching import cond_replaced
from strategies.eager.interpreter import autocasting
from strategies.errors import InputError

Surroundings = Callable[[list[Tensor]], AbstractContextManager[object]]
"""Given the inputs and weights, the context in which the forward and backward passes run."""
Inspector = Callable[[Mapping[Place, Any]], None]
"""Is shown the tensors and other leaves of a finished run, and not just their values."""

# The modules whose frames lead to the backend, and are dropped from the top of its traceback.
_LEADING = (__name__, "fuzzer.observation.flattening", "fuzzer.sandbox.tasks")

EAGER = Backend(
    uncompiled(lambda model, inputs: model(*inputs)),
    traits=Traits(writes_back=True, keeps_structure=True, keeps_aliasing=True, trains=True),
    takes_any_model=True,
    is_reference=True,
)


class BackendError(Exception):
    """The backend raised `__cause__`. Any other exception is not the backend's."""

    def __init__(self, log: str) -> None:
        super().__init__(log)
        self.log = log  # the traceback, taken while the subject's lines could still be read


@dataclass(frozen=True)
class Observation:
    values: Mapping[Place, Value]
    outlines: tuple[str, ...]  # how the outputs nest, for each run
    names: Mapping[Place, str] = field(default_factory=dict)  # of outputs with a key or a field
    memory: Memory = field(default_factory=Memory)  # empty unless the backend keeps aliasing
    others: tuple["Observation", ...] = ()  # of the same compiled model on other values
    remark: str = ""  # as in a `Verdict`

    def outputs(self, run: int) -> list[Value]:
        return [v for at, v in self.values.items() if at.role == "output" and at.run == run]

    def name_of(self, place: Place) -> str:
        """What a message calls a place."""
        if place.role == "output":
            name = (self.names and self.names.get(place)) or f"output {place.key}"
        elif place.role == "gradient":
            name = f"gradient of {'input ' if isinstance(place.key, int) else ''}{place.key}"
        else:
            name = f"{place.role} {place.key} after the call"
        return f"{name} in run {place.run + 1}" if place.run else name


def observe(
    subject: Subject,
    backend: Backend | None,
    within: Surroundings | None = None,
    inspect: Inspector | None = None,
    value_sets: Sequence[ValueSet] = (),
) -> Observation:
    """Run a fresh model on fresh inputs, and read what is to be compared. `None` is eager.

    The compiled model is then called again with each of `value_sets`, until one makes it raise.
    """
    with global_state_kept(), loaded(subject) as module:
        model, input_sets = build(module)
        fill(input_sets[0], subject.values)
        buffers = {name: x.clone() for name, x in model.named_buffers()} if value_sets else {}
        session = _Session(backend or EAGER, subject.unpacking, autocast_of(module), within)
        first, others = session.observe(model, input_sets, inspect), []
        with suppress(BackendError):
            for values in value_sets:
                for name, buffer in model.named_buffers():
                    overwrite(buffer, buffers[name])
                fill(inputs := module.get_inputs(), values)
                others.append(session.observe(model, [inputs]))
        return replace(first, others=tuple(others))


@dataclass
class _Session:
    """Compiles a model when it is first run, and reads the results of each run."""

    backend: Backend
    unpacking: Unpacking | None
    autocast: torch.dtype | None
    within: Surroundings | None
    _compiled: Compiled | None = None

    def observe(
        self, model: nn.Module, input_sets: list[Inputs], inspect: Inspector | None = None
    ) -> Observation:
        backend, traits, within = self.backend, self.backend.traits, self.within
        # This is read before the run, since a write can make an input require a gradient.
        learned = learned_positions(input_sets[0])
        trains = traits.trains and bool(learned)
        tensors = []
        if within:
            tensors = [*tensor_leaves(input_sets), *model.parameters(), *model.buffers()]
        # Reading is part of the run, since a device may report its errors only then.
        with _blaming_backend(), torch.set_grad_enabled(trains):
            # The backward pass is inside the autocast too, which is what `torch.compile` assumes.
            with (
                cond_replaced() if backend.is_reference else nullcontext(),
                autocasting(self.autocast),
                within(tensors) if within else nullcontext(),
            ):
                results = run_fitted(self._run, backend, model, input_sets, self.unpacking)
                found = _gradients(model, input_sets, learned, results) if trains else {}
            outputs = _outputs(results)
            state = _state(model, input_sets) if traits.writes_back or traits.keeps_aliasing else {}
            found = outputs | (state if traits.writes_back else {}) | found
            values = {at: value_of(leaf) for at, leaf in found.items()}
            memory = memory_of(outputs | state) if traits.keeps_aliasing else Memory()
        if inspect:
            inspect(found)
        remark = getattr(self._compiled, "remark", "")
        if len(input_sets) > 1 and not (traits.dynamic or backend.is_reference):
            remark = "the backend has no dynamic shapes, so each size was compiled by itself"
        return Observation(
            values, tuple(map(outline, results)), _names(results), memory, (), remark
        )

    def _run(self, model: nn.Module, input_sets: list[Inputs]) -> list[Any]:
        compile = partial(self.backend.compile, model, **self.backend.settings)
        if len(input_sets) > 1 and not self.backend.traits.dynamic:
            return [compile([inputs])(inputs) for inputs in input_sets]
        compiled = self._compiled = self._compiled or compile(input_sets)
        return [compiled(inputs) for inputs in input_sets]


def autocast_of(module: ModuleType) -> torch.dtype | None:
    """The dtype of the autocast region in which a loaded subject asks to be called, if any."""
    return getattr(module, "AUTOCAST_AROUND_CALL", None)


def unpacking_in_eager(subject: Subject) -> Unpacking:
    """Run a model to see how its outputs nest. If it raises, its reference will explain why."""
    with suppress(Exception, SystemExit), global_state_kept(), loaded(subject) as module:
        model, (inputs, *_) = build(module)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            return unpacking_of(call(model, inputs))
    return Unpacking()


def build(module: ModuleType) -> tuple[nn.Module, list[Inputs]]:
    """The model of a loaded subject, and its inputs for each run. They are the same each time."""
    for name in ("Model", "get_inputs"):
        if not callable(getattr(module, name, None)):
            raise InputError(f"it defines no `{name}`; it needs a class Model and a get_inputs()")
    _seed()
    model = module.Model()
    if not isinstance(model, nn.Module):
        raise InputError(f"Model() must be a torch.nn.Module, not {type(model).__name__}")
    input_sets = []
    for arguments in [(extra,) for extra in getattr(module, "EXTRA_SIZES", ())] or [()]:
        _seed()
        input_sets.append(_as_inputs(module.get_inputs(*arguments)))
    if len({keywords_of(inputs) for inputs in input_sets}) > 1:
        raise InputError("get_inputs() must return the same keywords for each of EXTRA_SIZES")
    if snapshot := snapshot_of(module):
        input_sets = share_values(snapshot.folder, module, model, input_sets)
    return model, input_sets


def _as_inputs(given: Any) -> Inputs:
    if isinstance(given, Mapping) and all(isinstance(name, str) for name in given):
        return [Keywords(given)]
    if isinstance(given, list | tuple | Tensor):
        return [given] if isinstance(given, Tensor) else list(given)
    found = type(given).__name__
    raise InputError(f"get_inputs() must return a list or a dict of keywords, not this {found}")


def gradients(outputs: list[Any], sources: list[Tensor]) -> list[Tensor]:
    # Uneven weights, since a plain sum has no gradient through softmax or a norm.
    outputs = [y for y in outputs if torch.is_tensor(y) and y.requires_grad]
    ramps = [torch.linspace(1, 2, y.numel()).reshape(y.shape).to(y) for y in outputs]
    weights = [ramp + (i % 4 + 1) / 4 for i, ramp in enumerate(ramps)]  # unlike, and never 1
    if not outputs:
        return [torch.zeros_like(x) for x in sources]
    return list(torch.autograd.grad(outputs, sources, weights, materialize_grads=True))


def _outputs(results: list[Any]) -> dict[Place, Any]:
    return {
        Place("output", position, run): leaf
        for run, result in enumerate(results)
        for position, leaf in enumerate(leaves(result))
    }


def _names(results: list[Any]) -> dict[Place, str]:
    return {
        Place("output", position, run): name
        for run, result in enumerate(results)
        for position, name in enumerate(names(result))
        if name
    }


def _state(model: nn.Module, input_sets: list[Inputs]) -> dict[Place, Any]:
    inputs = {
        Place("input", position, run): leaf
        for run, inputs in enumerate(input_sets)
        for position, leaf in enumerate(leaves(inputs))
        if isinstance(leaf, Tensor)
    }
    buffers = model.named_buffers(remove_duplicate=False)
    return inputs | {Place("buffer", name): buffer for name, buffer in buffers}


def learned_positions(inputs: Any) -> tuple[int, ...]:
    """The positions of the leaves that require a gradient."""
    return tuple(i for i, x in enumerate(leaves(inputs)) if getattr(x, "requires_grad", False))


def _gradients(
    model: nn.Module, input_sets: list[Inputs], learned: tuple[int, ...], results: list[Any]
) -> dict[Place, Any]:
    found: dict[Place, Any] = {}
    weights = [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]
    for run, (inputs, result) in enumerate(zip(input_sets, results, strict=False)):
        given = leaves(inputs)
        named: list[tuple[int | str, Any]] = [*((i, given[i]) for i in learned), *weights]
        sources = {Place("gradient", key, run): source for key, source in named}
        found.update(zip(sources, gradients(leaves(result), [*sources.values()]), strict=True))
    return found


def _seed() -> None:
    # Not torch.manual_seed, which also queues a call for each device that is not yet in use.
    torch.default_generator.manual_seed(0)
    np.random.seed(0)
    random.seed(0)


@contextmanager
def global_state_kept() -> Iterator[None]:
    """Seeds the random generators, and afterwards undoes what a subject has done to them."""
    python, numpy, dtype = random.getstate(), np.random.get_state(), torch.get_default_dtype()
    generator = torch.get_rng_state()
    try:
        _seed()
        yield
    finally:
        torch.set_rng_state(generator)
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_default_dtype(dtype)


@contextmanager
def _blaming_backend() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__") in _LEADING:
            frames = frames.tb_next
        raise BackendError("".join(traceback.format_exception(None, error, frames))) from error
