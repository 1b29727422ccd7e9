"""A replay that changes nothing, and notes which freedoms the run has and where they lead."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from fuzzer.observation.values import Array
from fuzzer.oracle.replay.mode import Replay, alternatives_of
from fuzzer.oracle.replay.selections import Key, Ranked, Selection, Selections
from fuzzer.verdict import Place
from strategies.semantics.call import AtenCall, is_ordinary
from strategies.semantics.choices import Ties
from strategies.semantics.record import Arithmetic, Semantics

_HOLD_INDICES = (torch.int32, torch.int64, torch.float32, torch.float64)
_STEPPED = (Arithmetic.CHOOSES, Arithmetic.COMPARES)


@dataclass(frozen=True)
class Link:
    """Some elements of a place are the very elements of a selection's result."""

    key: Key
    selection: Selection
    elements: Array  # for each flat position of the place, the element of that result, or -1
    is_whole: bool  # the place is that result, element for element


class Survey(Replay):
    """Follows each selected element through views, copies and joins, as far as the outputs.

    A shadow of each storage that holds such elements has a number for each, and zero elsewhere.
    """

    def __init__(self) -> None:
        super().__init__()
        self.has_alternatives = False
        self.has_minor_liberties = False
        self.has_steps = False  # whether a small change to some operand could make a result jump
        self.updates_statistics = False
        self.differentiates = False  # whether the model itself takes derivatives, with `torch.func`
        self.links: dict[Place, list[Link]] = {}
        self._selections = Selections()
        self._pending: list[tuple[Selection, Tensor]] = []
        self._numbered: list[tuple[range, torch.Size]] = []  # in step with the selections
        self._shadows: dict[tuple[UntypedStorage, torch.dtype], Tensor] = {}

    def adjust(self, call: AtenCall, record: Semantics, results: list[Tensor]) -> None:
        self.has_alternatives |= bool(alternatives_of(call, record, results[0]))
        self.has_steps |= record.arithmetic in _STEPPED or record.coincidence is not None
        self.has_steps |= not all(map(Tensor.is_floating_point, results))
        self.updates_statistics |= bool(call.statistics)
        demands_first = record.ranking is not None and record.ranking.ties is Ties.FIRST
        self.has_minor_liberties |= demands_first or bool(record.shortcuts)
        self._pending += self._selections.add(call, record, results)

    def _call_function(
        self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        transform = torch._C._functorch.peek_interpreter_stack()
        self.differentiates |= transform is not None and transform.key().name in ("Grad", "Jvp")
        return super()._call_function(function, name, args, kwargs)

    def finish(self, call: AtenCall, record: Semantics, results: list[Tensor]) -> None:
        if record.rearranges and any(map(self._is_followed, call.operands)):
            self._shadow(results[0]).copy_(self._rearranged(call, results[0].dtype))
        else:
            for target in filter(self._is_followed, call.written):
                self._shadow(target).fill_(0)
        for selection, result in self._pending:
            start = self._numbered[-1][0].stop if self._numbered else 1
            self._numbered.append((range(start, start + result.numel()), result.shape))
            numbers = torch.arange(start, start + result.numel()).view(result.shape)
            self._shadow(result).copy_(numbers * selection.open)
        self._pending.clear()

    def inspect(self, leaves: Mapping[Place, Any]) -> None:
        """Find the selections that the results of the run hold."""
        for place, leaf in leaves.items():
            if isinstance(leaf, Tensor) and is_ordinary(leaf) and self._is_followed(leaf):
                self.links[place] = self._links(self._shadow(leaf))

    def _links(self, shadow: Tensor) -> list[Link]:
        links = []
        for (key, selection), (numbers, shape) in zip(
            self._selections.found.items(), self._numbered, strict=True
        ):
            elements = shadow.flatten() - numbers.start
            elements = elements.masked_fill((elements < 0) | (elements >= len(numbers)), -1)
            if (elements >= 0).any():
                is_whole = shadow.shape == shape and elements.equal(torch.arange(len(numbers)))
                links.append(Link(key, selection, elements.numpy(), is_whole))
        return links

    def _rearranged(self, call: AtenCall, dtype: torch.dtype) -> Tensor:
        """The shadow of a result whose elements are those of the call's operands."""

        def shadow(operand: Tensor) -> Tensor:
            if not self._is_followed(operand):
                return torch.zeros(operand.shape, dtype=torch.int64)
            numbers = self._shadow(operand).clone()
            if operand.dtype == dtype:
                return numbers
            # A cast changes values, except that a wide enough dtype keeps an index.
            for selection, (span, _) in zip(
                self._selections.found.values(), self._numbered, strict=True
            ):
                if not (isinstance(selection, Ranked) and dtype in _HOLD_INDICES):
                    numbers.masked_fill_((numbers >= span.start) & (numbers < span.stop), 0)
            return numbers

        return call.without_outs().map(shadow).having(dtype=torch.int64).evaluate()[0]

    def _is_followed(self, tensor: Tensor) -> bool:
        return bool(self._shadows) and (tensor.untyped_storage(), tensor.dtype) in self._shadows

    def _shadow(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        key, size = (storage, tensor.dtype), storage.nbytes() // tensor.itemsize
        if key not in self._shadows or len(self._shadows[key]) != size:  # `out=` may resize
            self._shadows[key] = torch.zeros(size, dtype=torch.int64)
        return self._shadows[key].as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
