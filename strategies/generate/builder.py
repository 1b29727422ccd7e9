"""Builds a program call by call, running each call in eager mode and dropping invalid ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import count
from typing import Any

from torch import Tensor

from strategies.catalogue.declarations import (
    Operator,
    catalogue,
    signature_of,
    spelling_of,
    written,
)
from strategies.catalogue.signature import REQUIRED
from strategies.catalogue.spelling import Arguments, Function, Module, Spelling, positional_range
from strategies.dtypes import ALL, COMPLEX
from strategies.eager.budget import Budget
from strategies.eager.facts import Facts
from strategies.eager.inspection import facts_of
from strategies.eager.interpreter import (
    InvalidProgramError,
    is_pure,
    overlaps_itself,
    shares_storage,
)
from strategies.features import Feature
from strategies.generate import variables
from strategies.generate.choices import OMIT, RejectedDrawError
from strategies.generate.constants import made_in_graph
from strategies.generate.draw import MAX_ELEMENTS, Draw
from strategies.generate.family import Drawn, rule_of
from strategies.generate.menu import Menu
from strategies.program.model import Argument, Call, Program, Ref, Slice
from strategies.semantics.call import is_finite
from strategies.source.functions import enclosed

KeepProbability = Callable[[str, Facts], float]
"""Returns the probability of keeping a call of this operator that has these facts."""

MAX_NODES = 100
_TRIES = 8  # The number of attempts to draw each call.


class Builder:
    def __init__(
        self,
        draw: Draw,
        menu: Menu,
        limit: int = MAX_NODES,
        keep_probability: KeepProbability | None = None,
    ) -> None:
        """`menu` holds every operator that may be drawn, and `limit` is the most calls."""
        self.draw, self.menu = draw, menu
        self.room = limit  # The calls that can still be added, less those that are under way.
        self.depth = 0  # The number of functions that the next call lies within.
        self.calls: list[Call] = []
        self._keep_probability = keep_probability
        self._results: list[Ref] = []
        self._kept: list[Ref] = []  # Outputs whatever reads them, such as overwritten tensors.
        self._moved_to_cpu: list[Tensor] = []

    def resume(self, program: Program, length: int) -> None:
        """Take over a program's leaves and its first `length` calls, so that new calls follow."""
        draw, inner = self.draw, enclosed(program.calls)
        draw.ids = count(program.next_id)
        for leaf in program.leaves:
            tensor = draw.add(leaf)
            if leaf.role == "input":
                self._add_to_pool(tensor)
        for number in program.numbers:
            draw.interpreter.add_number(number)
        for call in program.calls[:length]:
            draw.interpreter.run(call)
            self.calls.append(call)
            if call.id not in inner:
                targets = [draw.interpreter[ref] for ref in written(call)]
                self._add_results(call, list(draw.interpreter.results(call)), targets)

    def step(
        self,
        menu: Menu,
        focus: Tensor | None = None,
        write: float = 0.12,
        second: Tensor | None = None,
    ) -> Tensor | None:
        """Try to add one call on `focus`. Return its result, or `focus` if every attempt fails."""
        for _ in range(_TRIES if menu.weights and self.room else 0):
            self.draw.realign()
            self.draw.focus, self.draw.second = focus, second
            try:
                return self.place(menu.pick(self.draw), write)
            except (RejectedDrawError, InvalidProgramError):
                continue
        return focus

    def place(
        self, operator: Operator, write: float = 0.12, given: Drawn | None = None
    ) -> Tensor | None:
        """Add a call of the operator, and return its first tensor result.

        The operator's rule draws the arguments, unless they are `given`. An in-place spelling is
        preferred with probability `write`. If no valid call is drawn, this raises RejectedDrawError
        or InvalidProgramError and leaves the program unchanged.
        """
        if not self.room:
            raise RejectedDrawError("the program is full")
        with self.undone_if_rejected():
            self.room -= 1
            drawn = made_in_graph(self, rule_of(operator)(self.draw)) if given is None else given
            arguments: Arguments = {k: self._argument(v) for k, v in drawn.items() if v is not OMIT}
            if self.draw.features:
                arguments = variables.lifted(self, operator, arguments)
            return self._spell(operator, arguments, 0 if self.depth else write)

    @contextmanager
    def undone_if_rejected(self) -> Iterator[None]:
        """Take back the calls that were added for the arguments of one that is then rejected."""
        draw, length, room, kept = self.draw, len(self.calls), self.room, len(self._kept)
        try:
            yield
        except (RejectedDrawError, InvalidProgramError):
            self.room = room
            if undone := {call.id for call in self.calls[length:]}:
                del self.calls[length:], self._kept[kept:]
                for refs in (self._results, draw.variables):
                    refs[:] = [ref for ref in refs if ref.id not in undone]
                draw.pool[:] = [t for t in draw.pool if draw.ref(t).id not in undone]
            raise

    def _spell(self, operator: Operator, arguments: Arguments, write: float) -> Tensor | None:
        id = next(self.draw.ids)
        failure = InvalidProgramError(
            f"no spelling of {operator.name} takes {', '.join(arguments)}"
        )
        known = arguments
        if self.draw.features:
            # A Python value rules out the spellings that a constant would, such as the methods.
            resolved = self.draw.interpreter.resolved(Call(id, operator.name, "", arguments))
            known = {**arguments, **resolved.arguments}
        spellings = self._spellings(operator, known, self.draw.chance(write))
        has_out = self.draw.chance(0.03 if self.calls else 0.1) and "device" not in arguments
        if has_out:
            spellings = iter(sorted(spellings, key=lambda each: not _takes_out(each, arguments)))
        for spelling in spellings:
            call = Call(id, operator.name, spelling.name, arguments)
            try:
                return self._commit(self._vary_syntax(call, has_out))
            except InvalidProgramError as error:
                failure = error
        raise failure

    def keep(self, tensor: Tensor) -> None:
        """Make a tensor an output of the program, even if later calls read it."""
        self._kept.append(self.draw.ref(tensor))

    def program(self, unreturned: float = 0) -> Program:
        """Return the finished program.

        Its outputs are the results that no call reads, the tensors that were overwritten, and a few
        intermediate results. With probability `unreturned`, the leaves are left out of those.
        """
        read = {ref for call in self.calls for ref in call.operands}
        interpreter, inner = self.draw.interpreter, enclosed(self.calls)
        results = (r for r in self._results if r.id not in inner)
        results = (r for r in results if not isinstance(interpreter[r], float))
        outputs = [ref for ref in results if ref not in read or self.draw.chance(0.1)]
        outputs = list(dict.fromkeys(outputs + self._kept))
        if self.draw.chance(unreturned):
            outputs = [ref for ref in outputs if ref.id not in interpreter.leaves] or outputs
        leaves, numbers = tuple(interpreter.leaves.values()), tuple(interpreter.numbers.values())
        whole = Program(leaves, tuple(self.calls), tuple(outputs), numbers=numbers)
        return whole.without_unused_leaves()

    def _argument(self, value: Any) -> Argument:
        if isinstance(value, Tensor):
            return self.draw.ref(value)
        if isinstance(value, slice):
            return Slice(value.start, value.stop, value.step)
        if callable(value):
            return self._argument(value(self))
        if isinstance(value, tuple | list):
            return tuple(map(self._argument, value))
        constant: Argument = value
        return constant

    def _spellings(
        self, operator: Operator, arguments: Arguments, write: bool
    ) -> Iterator[Spelling]:
        """Yield every spelling that takes the arguments, the in-place ones first if `write`.

        The caller tries them in turn, because not every spelling supports every rank and dtype.
        """
        fitting = operator.fitting(arguments)
        if self.draw.overloads and self.draw.chance(self.draw.overloads):
            direct = (each for each in operator.overloads.values() if each.writes == write)
            yield from self.draw.shuffled([each for each in direct if each.is_meant_for(arguments)])
        for writes in (write, not write):
            group = [spelling for spelling in fitting if spelling.writes == writes]
            if group:
                start = self.draw.integer(0, len(group) - 1)
                yield from group[start:] + group[:start]

    def _vary_syntax(self, call: Call, has_out: bool) -> Call:
        """Vary what rules leave out: `out=`, explicit defaults, and positions or keywords."""
        spelling = spelling_of(call)
        if not isinstance(spelling, Function):
            return call
        if has_out and _takes_out(spelling, call.arguments):
            self._run(call)
            outs = tuple(self._out(value) for _, value in self.draw.interpreter.results(call))
            call = replace(call, arguments={**call.arguments, "out": outs if outs[1:] else outs[0]})
        if not self.draw.chance(0.35):
            return call
        signature = signature_of(call)
        omitted = [p for p in signature if p.key not in call.arguments and not p.keyword_only]
        omitted = [p for p in omitted if p.default is not REQUIRED and not p.key.startswith("_")]
        if omitted and self.draw.chance(0.3):
            parameter = self.draw.pick(*omitted)
            call = replace(call, arguments={**call.arguments, parameter.key: parameter.default})
        usual, most = positional_range(signature, call.arguments)
        if most > usual and self.draw.chance(0.8):
            return replace(call, positional=self.draw.integer(usual + 1, most))
        least = 1 if spelling.is_method or not self.draw.chance(0.05) else 0
        if usual > least and self.draw.chance(0.15):
            return replace(call, positional=self.draw.integer(least, usual - 1))
        return call

    def _out(self, result: Tensor) -> Ref:
        return self.draw.ref(self.draw.like(result))

    def _commit(self, call: Call) -> Tensor | None:
        """Run the call and append it to the program. If it is rejected, undo its writes."""
        interpreter = self.draw.interpreter
        if self.depth and (not is_pure(call) or _moves_to_cpu(call)):
            raise InvalidProgramError("a function must have no side effect")
        targets = [interpreter[ref] for ref in written(call)]
        if not all(isinstance(target, Tensor) for target in targets):
            raise InvalidProgramError("a Python number cannot be written to")
        self._assign_roles(call)
        if self._keep_probability and not self.draw.chance(
            self._keep_probability(call.op, facts_of(call, interpreter))
        ):
            raise RejectedDrawError("steered away")
        if any(shares_storage(target, moved) for target in targets for moved in self._moved_to_cpu):
            raise RejectedDrawError("on a device, the copy on the CPU would not see this write")
        saved = [(target, target.detach(), target.clone()) for target in targets]
        try:
            self._run(call)
            results = list(interpreter.results(call))
            self._check(call, [value for _, value in results] + targets)
            for target, before, _ in saved:
                if not target.is_set_to(before) and self.is_leaf(target):
                    raise InvalidProgramError("it changes the shape or the strides of an input")
        except (InvalidProgramError, RejectedDrawError):
            for target, before, values in saved:
                target.set_(before)
                if not overlaps_itself(target):
                    target.copy_(values)
            raise
        self.calls.append(call)
        if _moves_to_cpu(call):
            # On a device this result is on the CPU, where later calls could not combine it with
            # other tensors. It may therefore only be returned.
            self._results += (ref for ref, _ in results)
            self._moved_to_cpu += (value for _, value in results)
            return None
        return self._add_results(call, results, targets)

    def _run(self, call: Call) -> None:
        with Budget() if self.draw.profile.large else nullcontext():
            self.draw.interpreter.run(call)

    def _check(self, call: Call, values: list[Any]) -> None:
        """Reject results that are too large, have an unfuzzed dtype, or are not finite."""
        is_complex = Feature.COMPLEX in self.draw.features
        infers_dtype = catalogue()[call.op].family == "creation" and not call.arguments.get("dtype")
        for tensor in (value for value in values if isinstance(value, Tensor)):
            if infers_dtype and not self.draw.allows(tensor.dtype):
                raise RejectedDrawError("torch has inferred a dtype that was not asked for")
            too_large = tensor.numel() > 4 * MAX_ELEMENTS and not self.draw.profile.large
            if too_large or tensor.ndim > 6 or tensor.dtype not in ALL + COMPLEX * is_complex:
                raise RejectedDrawError("the result is too large, or of a dtype that is not fuzzed")
            if self.draw.profile.palette != "nonfinite" and not is_finite(tensor):
                raise RejectedDrawError("the result is not finite")

    def is_leaf(self, tensor: Tensor) -> bool:
        return any(self.draw.interpreter[Ref(id)] is tensor for id in self.draw.interpreter.leaves)

    def _assign_roles(self, call: Call) -> None:
        """Decide whether each new operand after the first is an input, a parameter or a buffer.

        Most become inputs. The operands of a module keep the roles that its rule gave them.
        """
        if isinstance(spelling_of(call), Module):
            return
        leaves = self.draw.interpreter.leaves
        # Ids only increase, so leaves with a higher id than this were made for this call.
        # The `out` of the last call was made after that call got its id.
        last = self.calls[-1] if self.calls else None
        newest = max(ref.id for ref in (Ref(last.id), *last.operands)) if last else -1
        for ref in call.operands[1:]:
            leaf = leaves.get(ref.id)
            if (
                leaf is None
                or leaf.id <= newest
                or leaf.storage.id != leaf.id
                or ref in written(call)
            ):
                continue
            if leaf.role != "input":
                leaves[leaf.id] = replace(leaf, role=self.draw.pick("input", leaf.role))
            elif ref != call.operands[0] and leaf.format is None and self.draw.chance(0.1):
                trainable = leaf.dtype.is_floating_point and self.draw.chance(0.5)
                leaves[leaf.id] = replace(leaf, role="parameter" if trainable else "buffer")

    def _add_results(
        self, call: Call, results: list[tuple[Ref, Any]], targets: list[Tensor]
    ) -> Tensor | None:
        """Make a call's results available to later calls, and return the first tensor."""
        draw = self.draw
        for ref in call.operands[:1]:
            tensor, leaf = draw.interpreter[ref], draw.interpreter.leaves.get(ref.id)
            if leaf and leaf.role == "input" and not any(t is tensor for t in draw.pool):
                self._add_to_pool(tensor)
        for target in targets:
            # A write is visible through every alias. Output the oldest one, usually the base.
            base = next((t for t in draw.pool if shares_storage(t, target)), target)
            self._kept.append(draw.ref(base))
        tensors = []
        for ref, value in results[:4]:
            if not any(value is target for target in targets):
                self._results.append(ref)
            elif not draw.chance(0.5):
                continue  # Later calls keep using the name from before the write.
            if isinstance(value, Tensor):
                if self.depth and draw.is_named(value):
                    continue  # It is an operand, whose name must still hold outside the function.
                draw.name(value, ref)
                tensors.append(value)
            elif isinstance(value, int | float):
                draw.variables.append(ref)
        for tensor in reversed(tensors + targets):
            self._add_to_pool(tensor)
        return next(iter(tensors + targets), None)

    def _add_to_pool(self, tensor: Tensor) -> None:
        if tensor.numel() <= MAX_ELEMENTS and (tensor.numel() or self.draw.profile.empty):
            self.draw.pool[:] = [*(t for t in self.draw.pool if t is not tensor), tensor]


def _moves_to_cpu(call: Call) -> bool:
    return call.arguments.get("device") == "cpu" or "cpu" in call.spelling


def _takes_out(spelling: Spelling, arguments: Arguments) -> bool:
    return spelling.signature({**arguments, "out": None}) is not None
