"""Runs a program in eager mode, call by call, from the text that its module would hold."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from strategies.catalogue.declarations import catalogue, spelling_of, written
from strategies.catalogue.spelling import NAMESPACES, Block, Expression, Module, Template
from strategies.eager.branching import checked_cond, cond_replaced
from strategies.features import Feature
from strategies.program import later
from strategies.program.model import Call, Leaf, Number, Program, Ref, Slice
from strategies.program.storage import Storage
from strategies.semantics.operators import semantics
from strategies.semantics.record import Sharing
from strategies.source.functions import bodies, without_functions
from strategies.source.statements import Scope, definitions

_MAX_NUMBER = 2**31  # Python's arithmetic has no limit, but that of a compiled graph has.


class InvalidProgramError(Exception):
    """Eager refuses the call, or its behaviour is undefined."""


class Interpreter:
    def __init__(self, autocast: torch.dtype | None = None) -> None:
        self.leaves: dict[int, Leaf] = {}
        self.numbers: dict[int, Number] = {}
        self.calls: dict[int, Call] = {}
        self._data_dependent: set[int] = set()  # calls whose result's shape depends on the data
        self._autocast = autocast
        self._storages: dict[Storage, Tensor] = {}
        self._values: dict[int, Any] = {}
        self._copied: list[Tensor] = []  # what a reshape has copied, and the copies
        self._scope = {**NAMESPACES, "v": self._values}

    @classmethod
    def loaded(cls, program: Program, extra: int = 0) -> "Interpreter":
        """Return an interpreter that holds the program's leaves and numbers.

        With `extra`, the inputs are those of a later call, except that their sizes do not change.
        """
        interpreter = cls(program.autocast)
        for leaf in program.leaves:
            interpreter.add(leaf)
        for number in program.numbers:
            interpreter.add_number(number)
        if extra:
            lines = [*later.changes(program, lambda id: _name(Ref(id)))]
            lines += (f"{_name(Ref(each.id))} = {later.number(each)}" for each in program.numbers)
            exec("\n".join(lines), {**interpreter._scope, "extra": extra})
        return interpreter

    def add(self, leaf: Leaf) -> Tensor:
        if leaf.storage not in self._storages:
            self._storages[leaf.storage] = leaf.storage.tensor()
        tensor = self._storages[leaf.storage].as_strided(leaf.shape, leaf.strides, leaf.offset)
        self.leaves[leaf.id], self._values[leaf.id] = leaf, tensor
        return tensor

    def add_number(self, number: Number) -> None:
        self.numbers[number.id], self._values[number.id] = number, number.value

    def resolved(self, call: Call) -> Call:
        """Return the call without its functions, and with constants for its Python values."""
        call = without_functions(call)
        if all(isinstance(self[ref], Tensor) for ref in call.operands):
            return call
        return call.rewired(lambda ref: ref if isinstance(self[ref], Tensor) else self.value(ref))

    def value(self, ref: Ref) -> Any:
        """Return a Python value as a constant that can be an argument."""
        value = self[ref]
        if not isinstance(value, int | float | torch.Size):
            raise InvalidProgramError("an operand is neither a tensor nor a number")
        return tuple(value) if isinstance(value, torch.Size) else value

    def __getitem__(self, ref: Ref) -> Any:
        value = self._values[ref.id]
        for index in ref.path:
            if isinstance(value, Tensor):
                raise InvalidProgramError("the call has only one result")
            value = value[index]
        return value

    def reads_data_dependent(self, call: Call) -> bool:
        ids = self._data_dependent
        return bool(ids) and any(ref.id in ids for ref in call.operands)

    def results(self, call: Call) -> Iterator[tuple[Ref, Any]]:
        return _flattened(Ref(call.id), self._values[call.id])

    def run(self, call: Call) -> None:
        spelling = spelling_of(call)
        if spelling.signature(call.arguments) is None:
            raise InvalidProgramError(f"{call.spelling} does not take {', '.join(call.arguments)}")
        try:
            resolved = self.resolved(call)
            if resolved is not call or isinstance(spelling, Expression):
                self._check_python_values(call, resolved)
            self._check_preconditions(resolved)
            self._check_writes(resolved)
            self._check_subscript(resolved)
            shapes = {ref: self[ref].shape for ref in written(call)}
            with (
                torch.no_grad(),
                autocasting(self._autocast),
                warnings.catch_warnings(action="ignore"),
            ):
                self._values[call.id] = self._evaluate(call)
        except Exception as error:
            raise InvalidProgramError(f"{call.spelling}: {error}") from error
        if not catalogue()[call.op].view and any(self[r].shape != s for r, s in shapes.items()):
            raise InvalidProgramError("it resizes what it writes to, which is deprecated")
        if semantics(call.op).sharing is Sharing.OR_VIEW:
            pair = self[call.operands[0]], self._values[call.id]
            self._copied += () if shares_storage(*pair) else pair
        if isinstance(spelling, Expression) and not abs(self.value(Ref(call.id))) < _MAX_NUMBER:
            raise InvalidProgramError("a Python number is too large, or is not finite")
        self.calls[call.id] = call
        self._note_data_dependence(call)

    def _evaluate(self, call: Call) -> Any:
        spelling = spelling_of(call)
        if isinstance(spelling, Block):
            self._check_functions(call)
            scope = Scope(self.calls, _name, "t{}".format)
            with cond_replaced(checked_cond):
                exec("\n".join([*definitions(call), *scope.statements(call)]), self._scope)
            return self._scope[scope.variable(call.id)]
        if isinstance(spelling, Module):
            self._values[~call.id] = self._module(call, spelling)
        if isinstance(spelling, Template) and spelling.writes:
            return exec(spelling.text(call, _name), self._scope)
        return eval(spelling.text(call, _name), self._scope)

    def _note_data_dependence(self, call: Call) -> None:
        is_source = catalogue()[call.op].feature is Feature.DATA_DEPENDENT
        if is_source or self.reads_data_dependent(call):
            value = self._values[call.id]
            if not isinstance(value, Tensor) or value.ndim:
                self._data_dependent.add(call.id)

    def _check_python_values(self, call: Call, resolved: Call) -> None:
        spelling = spelling_of(call)
        if isinstance(spelling, Expression) and (resolved.operands or not call.operands):
            raise InvalidProgramError("it is not arithmetic on a Python variable")
        if spelling.signature({**call.arguments, **resolved.arguments}) is None:
            raise InvalidProgramError("it has a Python value in place of its tensor")

    def _check_functions(self, call: Call) -> None:
        """A function may run any number of times, so it must have no effect but its result."""
        for body in bodies(call, self.calls).values():
            if not body.calls and body.result != body.parameter:
                raise InvalidProgramError("a function does not depend on its parameter")
            if not isinstance(self[body.result], Tensor) or not all(map(is_pure, body.calls)):
                raise InvalidProgramError("a function returns no tensor, or has a side effect")

    def _module(self, call: Call, spelling: Module) -> nn.Module:
        module: nn.Module = eval(spelling.construction(call, self.leaves), self._scope)
        unset = {name for name, _ in module.named_parameters()}
        for key, ref in spelling.state(call.arguments).items():
            role = self.leaves[ref.id].role
            path = key.replace("__", ".")
            owner, _, attribute = path.rpartition(".")
            holder = module.get_submodule(owner)
            if role == "input" or attribute not in holder._parameters | holder._buffers:
                raise InvalidProgramError(f"{key} is no state of the module")
            made = getattr(holder, attribute)
            if made is not None and made.shape != self[ref].shape:  # kernels do not check
                raise InvalidProgramError(f"{key} has another shape than the module gave it")
            value = nn.Parameter(self[ref], False) if role == "parameter" else self[ref]
            setattr(holder, attribute, value)
            unset.discard(path)
        if unset:
            raise InvalidProgramError(f"{', '.join(unset)} would be random")
        return module.train(bool(call.arguments.get("training")))

    def _check_preconditions(self, call: Call) -> None:
        if not (preconditions := semantics(call.op).preconditions):
            return
        given = {
            "self" if key == "input" else key: self[value] if isinstance(value, Ref) else value
            for key, value in call.arguments.items()
        }
        for precondition in preconditions:
            if problem := precondition(given):
                raise InvalidProgramError(problem)

    def _check_writes(self, call: Call) -> None:
        for ref in written(call):
            target = self[ref]
            if overlaps_itself(target):
                raise InvalidProgramError("it writes to a view that overlaps itself")
            trained = (x for x in self.leaves.values() if x.role == "parameter" or x.requires_grad)
            if any(shares_storage(target, self._values[leaf.id]) for leaf in trained):
                raise InvalidProgramError(
                    "it writes to a parameter, or to an input with a gradient"
                )
            if any(shares_storage(target, tensor) for tensor in self._copied):
                raise InvalidProgramError("it writes to what a reshape may or may not have copied")
            if "out" in call.arguments and not (target.is_contiguous() or _follows_strides(call)):
                raise InvalidProgramError("eager's own kernel may write outside a strided `out`")
            others = list(call.operands)
            others.remove(ref)
            for other in map(self.__getitem__, others):
                harmless = catalogue()[call.op].is_pointwise and other.is_set_to(target)
                if not harmless and share_elements(target, other):
                    raise InvalidProgramError("it reads what it is writing")

    def _check_subscript(self, call: Call) -> None:
        """Retry an index with whole slices. Eager does not check it beside an empty slice."""
        index = call.arguments.get("index")
        if isinstance(index, tuple) and {Ref, Slice} <= {*map(type, index)}:
            items = (self[item] if isinstance(item, Ref) else item for item in index)
            whole = tuple(slice(None) if isinstance(item, Slice) else item for item in items)
            self[call.operands[0]][whole]


def autocasting(dtype: torch.dtype | None) -> AbstractContextManager[object]:
    return torch.autocast("cpu", dtype) if dtype else nullcontext()


def is_pure(call: Call) -> bool:
    """Whether the call changes no tensor. A norm that updates its running statistics does."""
    has_state = any(key.startswith("running_") or key == "max_norm" for key in call.arguments)
    return not (written(call) or has_state or call.arguments.get("training"))


def _follows_strides(call: Call) -> bool:
    """Whether it runs on TensorIterator. Many other kernels assume that `out` is contiguous."""
    operator = catalogue()[call.op]
    return operator.is_pointwise or operator.family == "reductions"


def shares_storage(a: Tensor, b: Tensor) -> bool:
    return a.untyped_storage() is b.untyped_storage()


def overlaps_itself(tensor: Tensor) -> bool:
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * max(size - 1, 0)
    return False


def share_elements(a: Tensor, b: Tensor) -> bool:
    if not shares_storage(a, b):
        return False
    if a.dtype != b.dtype:
        return True
    touched = torch.zeros(a.untyped_storage().nbytes() // a.itemsize, dtype=torch.bool)
    touched.as_strided(a.shape, a.stride(), a.storage_offset()).fill_(True)
    return bool(touched.as_strided(b.shape, b.stride(), b.storage_offset()).any())


def _name(ref: Ref) -> str:
    return "v" + "".join(f"[{index}]" for index in (ref.id, *ref.path))


def _flattened(ref: Ref, value: Any) -> Iterator[tuple[Ref, Any]]:
    if isinstance(value, tuple | list) and not isinstance(value, torch.Size):
        for index, item in enumerate(value):
            yield from _flattened(Ref(ref.id, (*ref.path, index)), item)
    elif value is not None:
        yield ref, value
