"""The part of a standalone script that compares, with the allowed errors as literals."""

import base64
import zlib
from collections.abc import Iterator
from decimal import ROUND_CEILING, Context

import numpy as np

from fuzzer.backends.adapter import standalone_source
from fuzzer.observation.values import Array
from fuzzer.reproducer import harness
from fuzzer.reproducer.requirements import Requirements, Row

_LISTED = 16  # the allowed errors of up to so many elements are written out


def comparison(required: Requirements) -> Iterator[str]:
    """Yield the definition of `compare(actual, expected)`, after those that it needs."""
    body = "".join(f"\n    {line}" for line in _comparing(required))
    for function in (harness.agrees, harness.settled, harness.decoded, harness.split_numbers):
        if f"{function.__name__}(" in body:
            yield standalone_source(function)
    yield f"def compare(actual, expected):{body}"


def _comparing(required: Requirements) -> Iterator[str]:
    rows = required.rows
    if required.structure:
        yield 'print(f"expected {expected[-1]}\\nactual   {actual[-1]}")'
        yield "if actual.pop() != expected.pop():"
        yield "    return False"
    if numbers := [i for i, row in enumerate(rows) if not row.expected.is_tensor]:
        yield f"split_numbers(actual, {numbers})"
        yield f"split_numbers(expected, {numbers})"
    yield "if len(actual) != len(expected):"
    yield '    print(f"expected {len(expected)} results, got {len(actual)}")'
    yield "    return False"
    checks = [_check(row, i) for i, row in enumerate(rows) if row.tolerance]
    for i, alias in enumerate(required.aliases, len(rows)):
        assert alias.partner
        pair = (f"{place.role} {place.key}" for place in (alias.place, alias.partner))
        name = "whether {} shares memory with {}".format(*pair)
        checks.append(f"agrees({name!r}, actual[{i}], expected[{i}])")
    if any("torch.inf" in check for check in checks):
        yield "# The allowed error is infinite where PyTorch allows several results."
    if len(checks) == 1:
        yield f"return {checks[0]}"
    else:
        yield "passed = True"
        yield from (f"passed &= {check}" for check in checks)
        yield "return passed"


def _check(row: Row, i: int) -> str:
    actual, expected = f"actual[{i}]", f"expected[{i}]"
    if row.answers:
        actual = f"settled({actual}, {expected}, {row.answers})"
    allowed = _literal(row, expected)
    return f"agrees({row.name!r}, {actual}, {expected}{f', allowed={allowed}' * (allowed != '0')})"


def _literal(row: Row, name: str) -> str:
    """Return an expression for the allowed error, in which `name` is the expected tensor."""
    assert row.tolerance
    allowed = row.tolerance.allowed(row.expected.array)
    base = row.tolerance.base(row.expected.array)
    if not allowed.size or allowed.min() == allowed.max():
        return written(allowed.max(initial=0))
    if allowed.size <= _LISTED:
        return written(allowed)
    size = f"{name}.abs().double().nan_to_num(0, 0)"
    formula = f"{row.tolerance.atol} + {row.tolerance.rtol} * {size}"
    if (allowed == base).all():
        return formula
    with np.errstate(divide="ignore"):
        exponents = np.log2(np.where(allowed > base, allowed, 0)).astype("<f2")
    text = base64.b85encode(zlib.compress(exponents.tobytes())).decode()
    packed = f'decoded({name}, "{text}")'
    return f"{packed}.maximum({formula})" if base.any() else packed


def written(allowed: Array) -> str:
    """Round up to three digits, so that a script passes whatever the oracle does."""
    if allowed.ndim:
        return f"[{', '.join(map(written, allowed))}]"
    if np.isinf(allowed):
        return "torch.inf"
    return f"{float(Context(3, ROUND_CEILING).create_decimal(f'{allowed:.12g}')):.3g}"
