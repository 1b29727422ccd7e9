"""Fits a model as people write it to a backend that takes and returns only tensors.

The model is wrapped in a module whose source is written for it, as a user would write it by hand:

    def forward(self, x0, x1):
        y = self.model(input_ids=x0, attention_mask=x1, labels=None)
        return (y['logits'], y['cache'].layers[0].keys, y['cache'].layers[0].values)

Every tracer and compiler can follow such source, so no backend needs code of its own for this.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from keyword import iskeyword
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.utils._pytree import register_pytree_node, tree_leaves, tree_map

from fuzzer.backends.base import Backend, Inputs
from fuzzer.observation.values import leaves, outline, parts, tensor_leaves, value_of
from fuzzer.subject import Subject, Unpacking, loaded

T = TypeVar("T")

_LITERALS = (type(None), bool, int, float, str)
_WRAPPER = """\
from math import inf, nan

import torch


class Wrapper(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model, self.training = model, model.training

    def forward({parameters}):
        y = self.model({arguments})
        return {outputs}
"""


class Keywords(dict[str, Any]):
    """Keyword arguments. They are the only item in a list of inputs."""


register_pytree_node(
    Keywords,
    lambda given: (list(given.values()), list(given)),
    lambda values, names: Keywords(zip(names, values, strict=True)),
)


def call(model: nn.Module, inputs: Inputs) -> Any:
    return model(**inputs[0]) if _are_keywords(inputs) else model(*inputs)


def keywords_of(inputs: Inputs) -> tuple[str, ...] | None:
    return tuple(inputs[0]) if _are_keywords(inputs) else None


def run_fitted(
    run: Callable[[nn.Module, list[Inputs]], list[T]],
    backend: Backend,
    model: nn.Module,
    input_sets: list[Inputs],
    unpacking: Unpacking | None,
) -> list[T]:
    """Call `run` with the model and its inputs, wrapped only if the backend needs that."""
    outputs = _outputs_for(backend, unpacking or Unpacking())
    has_keywords = _are_keywords(input_sets[0])
    if not has_keywords and (unpacking is None or _takes_any_model(backend)):
        return run(model, input_sets)
    if not has_keywords and outputs == "y" and all(isinstance(x, Tensor) for x in input_sets[0]):
        return run(model, input_sets)

    signature = _Signature([[] for _ in input_sets], may_copy=not backend.traits.writes_back)
    arguments = ", ".join(signature.arguments(input_sets))
    parameters = ", ".join(["self", *(f"x{i}" for i in range(len(signature.sets[0])))])
    source = _WRAPPER.format(parameters=parameters, arguments=arguments, outputs=outputs)
    given = [list(inputs) for inputs in signature.sets]
    with loaded(Subject(source)) as module:
        vars(module).update(rebuilt=signature.rebuilt, children=_children)
        results = run(module.Wrapper(model), signature.sets)
    for inputs, before, after in zip(input_sets, given, signature.sets, strict=True):
        _follow_moves(inputs, before, after)
    return results


def unpacking_of(result: Any) -> Unpacking:
    """Return the expressions that take apart results which nest as this one does."""
    found = list(_accessors(result, "y", ()))
    if "{" not in outline(result) and not any(_is_text(leaf) for _, leaf in found):
        return Unpacking()
    flat = (
        accessor if isinstance(leaf, Tensor) else f"torch.as_tensor({accessor})"
        for accessor, leaf in found
        if not _is_text(leaf)
    )
    is_pytree = not any(map(parts, tree_leaves(result)))
    return Unpacking(_tuple(flat), "y" if is_pytree else _plain(result, "y", ()))


def _are_keywords(inputs: Inputs) -> bool:
    return bool(inputs) and isinstance(inputs[0], Keywords)


def _outputs_for(backend: Backend, unpacking: Unpacking) -> str:
    if not backend.traits.keeps_structure:
        return unpacking.flat
    return "y" if _takes_any_model(backend) else unpacking.plain


def _takes_any_model(backend: Backend) -> bool:
    return backend.takes_any_model or backend.uses_dynamo


def _follow_moves(inputs: Inputs, before: Inputs, after: Inputs) -> None:
    """A backend that moves its inputs to a device leaves the moved tensors in their place."""
    moved = {id(old): new for old, new in zip(before, after, strict=False) if old is not new}
    if moved:
        inputs[:] = tree_map(lambda x: moved.get(id(x), x), inputs, lambda x: id(x) in moved)


@dataclass
class _Signature:
    """Collects the wrapper's parameters. Each method takes one value from each set of inputs."""

    sets: list[Inputs]
    may_copy: bool  # whether an object among the inputs may be copied, which hides writes to it
    _objects: list[Any] = field(default_factory=list)

    def arguments(self, input_sets: list[Inputs]) -> Iterator[str]:
        if not _are_keywords(input_sets[0]):
            yield from map(self._expression, zip(*input_sets, strict=True))
            return
        for name in input_sets[0][0]:
            value = self._expression([inputs[0][name] for inputs in input_sets])
            is_plain = name.isidentifier() and not iskeyword(name)
            yield f"{name}={value}" if is_plain else f"**{{{name!r}: {value}}}"

    def rebuilt(self, index: int, *tensors: Any) -> Any:
        """Return a copy of an object, such as a cache, that holds these tensors."""
        original = self._objects[index]
        return deepcopy(original, dict(zip(map(id, tensor_leaves(original)), tensors, strict=True)))

    def _expression(self, values: Sequence[Any]) -> str:
        first = values[0]
        if isinstance(first, Tensor) or len({(type(x), outline(x)) for x in values}) > 1:
            return self._parameter(values)
        if type(first) in (list, tuple):
            items = [*map(self._expression, zip(*values, strict=True))]
            return _tuple(items) if type(first) is tuple else f"[{', '.join(items)}]"
        if type(first) is dict and all(type(key) in _LITERALS for key in first):
            pairs = (f"{key!r}: {self._expression([x[key] for x in values])}" for key in first)
            return f"{{{', '.join(pairs)}}}"
        if len({repr([y for y in leaves(x) if not isinstance(y, Tensor)]) for x in values}) > 1:
            return self._parameter(values)  # it changes from run to run, so it is no constant
        if type(first) in _LITERALS:
            return repr(first)
        if not self.may_copy:
            return self._parameter(values)
        self._objects.append(first)
        tensors = map(self._parameter, zip(*map(tensor_leaves, values), strict=True))
        return f"rebuilt({', '.join([str(len(self._objects) - 1), *tensors])})"

    def _parameter(self, values: Sequence[Any]) -> str:
        for inputs, value in zip(self.sets, values, strict=True):
            inputs.append(value)
        return f"x{len(self.sets[0]) - 1}"


def _is_text(leaf: Any) -> bool:
    return not isinstance(leaf, Tensor) and value_of(leaf).is_text


def _children(value: Any) -> list[Any]:
    found = parts(value)
    return list(found.values() if isinstance(found, Mapping) else found)


def _steps(value: Any, found: Any, accessor: str) -> Iterator[tuple[Any, str, Any]]:
    """Yield the key, the accessor and the value of each of a container's parts."""
    keyed = found.items() if isinstance(found, Mapping) else enumerate(found)
    for position, (key, part) in enumerate(keyed):
        if found is value and type(key) in _LITERALS:
            yield key, f"{accessor}[{key!r}]", part
        elif str(key).isidentifier() and getattr(value, str(key), None) is part:
            yield key, f"{accessor}.{key}", part
        else:
            yield key, f"children({accessor})[{position}]", part


def _accessors(value: Any, accessor: str, parents: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    if (found := parts(value, parents)) is None:
        yield accessor, value
        return
    for _, inner, part in _steps(value, found, accessor):
        yield from _accessors(part, inner, (*parents, value))


def _plain(value: Any, accessor: str, parents: tuple[Any, ...]) -> str:
    """Return an expression for the value in which every object has become a dict."""
    found = parts(value, parents)
    if found is None or (isinstance(found, Mapping) and {*map(type, found)} - {*_LITERALS}):
        return accessor
    steps = _steps(value, found, accessor)
    items = {key: _plain(part, inner, (*parents, value)) for key, inner, part in steps}
    if isinstance(found, Mapping):
        return f"{{{', '.join(f'{key!r}: {item}' for key, item in items.items())}}}"
    return _tuple(items.values())


def _tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items).rstrip()})"
