"""Gives a program's inputs other values, within their domains. Nothing else about it changes."""

from collections.abc import Sequence
from random import Random

import numpy as np
from torch import Tensor

from strategies.eager.guard import holding
from strategies.eager.interpreter import Interpreter, InvalidProgramError
from strategies.generate.values import Palette, values
from strategies.program.model import Program

_FINITE: tuple[Palette, ...] = ("ties", "zeros", "constant", "tiny", "wide", "extreme")
_SETS_OF_LONGER = 2  # The oracle takes longer over these, and fewer sets suit them.
_LARGEST_CONSTANT = 1000  # Inputs tie only with constants that every float dtype can hold.


def value_sets(programs: Sequence[Program], random: Random) -> list[tuple[Program, ...]]:
    """Return equally many variants of each program. One that eager rejects gives way to it."""
    is_single = all(len(program.calls) == 1 for program in programs)
    palettes = (*_FINITE, "nonfinite") if is_single else random.sample(_FINITE, _SETS_OF_LONGER)
    sets = [[with_values(x, p, random.getrandbits(64)) for p in palettes] for x in programs]
    valid = set(map(id, holding(suits, [variant for each in sets for variant in each])))
    pairs = zip(programs, sets, strict=True)
    return [tuple(x if id(x) in valid else program for x in each) for program, each in pairs]


def with_values(program: Program, palette: Palette, seed: int) -> Program:
    """Return the program with values from the palette. Eager may reject it, or even crash."""
    rng = np.random.default_rng(seed)
    fixed = {x.storage for x in program.leaves if x.domain is None or x.role != "input"}
    domains = {x.storage: x.domain for x in program.leaves if x.domain and x.storage not in fixed}
    given = (value for call in program.calls for value in call.arguments.values())
    constants = [x for x in given if isinstance(x, float) and abs(x) <= _LARGEST_CONSTANT]
    new = {
        old: old.holding(values(rng, len(old.pattern()), old.dtype, palette, domain, constants))
        for old, domain in domains.items()
    }
    return program.with_storages(new)


def suits(program: Program) -> bool:
    """Whether eager runs every call, and no call is given NaN or Inf by an earlier one.

    Past such a call, a backend could differ from eager only in how it handles those.
    """
    interpreter = Interpreter.loaded(program)
    try:
        for call in program.calls:
            computed = (interpreter[ref] for ref in call.operands if ref.id in interpreter.calls)
            if not all(x.isfinite().all() for x in computed if isinstance(x, Tensor)):
                return False
            interpreter.run(call)
    except (InvalidProgramError, LookupError):
        return False
    return True
