"""Asks whether the strategies draw a program with some property."""

from dataclasses import dataclass
from itertools import islice

from torch import Tensor

from strategies.catalogue.declarations import written
from strategies.eager.interpreter import Interpreter, shares_storage
from strategies.generate.sampling import stream
from strategies.generate.strategy import programs
from strategies.program.model import Ref, atoms, refs

ABSENT = object()


@dataclass
class Step:
    """A call that has run, with copies of its operands as they were before."""

    program: object
    call: object
    interpreter: Interpreter
    arguments: dict

    def __getitem__(self, key):
        return self.arguments.get(key, ABSENT)

    @property
    def result(self):
        return self.interpreter[Ref(self.call.id)]

    @property
    def targets(self):
        return [self.interpreter[ref] for ref in written(self.call)]

    def live(self, key):
        """An operand itself, with its strides and its memory."""
        return self.interpreter[self.call.arguments[key]]

    def reads(self, earlier, key="input"):
        return any(ref.id == earlier.call.id for ref in refs(self.call.arguments.get(key)))

    def shows(self, tensor):
        """Whether the caller can see all of this tensor's memory after the run."""
        seen = (*self.program.outputs, *(Ref(leaf.id) for leaf in self.program.inputs))
        return any(
            isinstance(value, Tensor)
            and shares_storage(value, tensor)
            and value.nbytes == tensor.untyped_storage().nbytes()
            for value in map(self.interpreter.__getitem__, seen)
        )


def steps(program):
    interpreter = Interpreter.loaded(program)

    def value(argument):
        if isinstance(argument, tuple):
            return tuple(map(value, argument))
        return interpreter[argument].clone() if isinstance(argument, Ref) else argument

    found = []
    for call in program.calls:
        arguments = {key: value(argument) for key, argument in call.arguments.items()}
        found.append(Step(program, call, interpreter, arguments))
        interpreter.run(call)
    return found


def matches(value, wanted):
    """`wanted` is a type, a predicate, a list of what may match, or the value itself."""
    if isinstance(wanted, list):
        return any(matches(value, option) for option in wanted)
    if isinstance(wanted, type):
        return isinstance(value, wanted)
    if callable(wanted):
        return value is not ABSENT and value is not None and bool(wanted(value))
    return not isinstance(value, Tensor) and value == wanted


class Like:
    """Describes a call of `op`: how it is spelled, its arguments, and what else holds of it."""

    def __init__(self, op, spelled="", holds=lambda step: True, dtypes=None, **arguments):
        self.dtypes = dtypes  # a filter that makes a rare call quicker to find
        self.op, self.spelled, self.holds, self.arguments = op, spelled, holds, arguments

    def __call__(self, step):
        return (
            step.call.op == self.op
            and self.spelled in step.call.spelling
            and all(matches(step[key], wanted) for key, wanted in self.arguments.items())
            and self.holds(step)
        )

    def __str__(self):
        return "-".join(filter(None, (self.op, self.spelled, *self.arguments)))


def tensor(*dtypes, rank=None):
    return lambda value: (
        isinstance(value, Tensor)
        and (not dtypes or value.dtype in dtypes)
        and rank in (None, value.ndim)
    )


def above(limit):
    """A number over the limit, or a tuple that has one."""
    return lambda value: any(isinstance(n, int | float) and n > limit for n in atoms(value))


def draws(wanted, *, tries=3000, **filters):
    """Whether `wanted` holds of one of the first programs that these filters allow."""
    return any(map(wanted, islice(stream(programs(**filters), seed=0), tries)))
