"""The part of a standalone script that compares, with the allowed errors as literals."""

import base64
import textwrap
import zlib
from collections.abc import Iterator
from decimal import ROUND_CEILING, Context

import numpy as np

from fuzzer.oracle.values import Array
from fuzzer.reproducer.requirements import Requirements, Row

_LISTED = 16  # the allowed errors of up to so many elements are written out
_PRINTED = 64  # up to so many elements are printed in full

_DECODED = """\
import base64
import zlib
import numpy as np
def decoded(like, text):
    exponents = np.frombuffer(zlib.decompress(base64.b85decode(text)), "<f2")
    return 2 ** torch.tensor(exponents).double().reshape(like.shape)"""

_PRINT_ALL = r'print(f"{label}expected {e.dtype} {e.tolist()}\nactual   {a.dtype} {a.tolist()}")'
_PRINT_SOME = r'print(f"{label}expected {e}\nactual   {a}")'
_EQUAL = "assert a.dtype == e.dtype and a.equal(e)"
_CLOSE = (
    "assert (a.dtype, a.shape) == (e.dtype, e.shape) and "
    "(abs(a - e) <= torch.as_tensor(allowed)).all()"
)
_IN_GENERAL = """\
assert (a.dtype, a.shape) == (e.dtype, e.shape), (a.dtype, a.shape, e.dtype, e.shape)
error = (a.double() - e.double()).abs().nan_to_num(1e308)
ok = (a == e) | (a.isnan() & e.isnan()) | (error < torch.as_tensor(allowed, dtype=error.dtype))
assert ok.all(), f"expected {e[~ok][:8].tolist()}, got {a[~ok][:8].tolist()}"
"""


def checks(required: Requirements, expect_kernel: str | None) -> Iterator[str]:
    rows = required.rows
    errors = [_literal(row, f"expected[{i}]") for i, row in enumerate(rows)]
    masked = any(row.tolerance and np.isinf(_allowed(row)).any() for row in rows)
    remark = "  # inf where PyTorch promises nothing" if masked else ""
    if any(error.startswith("decoded(") for error in errors):
        yield _DECODED
    if masked:
        yield "from math import inf"
    if required.structure:
        yield 'assert structures[0] == structures[1], "expected {}, got {}".format(*structures)'

    if len(rows) == 1 and len(errors[0]) < 40 and not masked:
        label = ""
        yield f"for e, a, allowed in zip(expected, actual, [{errors[0]}], strict=True):"
    else:
        label = r"{name}\n"
        entries = [f"{row.name!r}: {error}" for row, error in zip(rows, errors, strict=True)]
        if len(", ".join(entries) + remark) < 85:
            yield f"errors = {{{', '.join(entries)}}}{remark}"
        else:
            yield from [f"errors = {{{remark}", *(f"    {entry}," for entry in entries), "}"]
        yield "for (name, allowed), e, a in zip(errors.items(), expected, actual, strict=True):"
    if not all(row.tolerance for row in rows):
        yield "    if allowed is None:  # PyTorch promises not even the shape\n        continue"
    small = all(row.expected.array.size <= _PRINTED for row in rows)
    yield "    " + (_PRINT_ALL if small else _PRINT_SOME).replace("{label}", label)
    yield textwrap.indent(_assertion(rows, brief=small and not masked).strip(), "    ")

    if expect_kernel:
        yield f"kernel = {expect_kernel!r}"
        yield 'assert any(kernel in event.name for event in profile.events()), f"no {kernel} ran"'


def _allowed(row: Row) -> Array:
    return row.tolerance.allowed(row.expected.array) if row.tolerance else np.zeros(())


def _assertion(rows: tuple[Row, ...], *, brief: bool) -> str:
    kinds = {row.expected.array.dtype.kind for row in rows}
    if brief and kinds.isdisjoint("fc"):
        return _EQUAL
    # The short form keeps its limits in float32, and knows nothing of NaN and Inf.
    narrow = all(row.expected.dtype in ("float16", "bfloat16", "float32") for row in rows)
    if brief and narrow and all(np.isfinite(row.expected.array).all() for row in rows):
        return _CLOSE
    return _IN_GENERAL.replace("double", "cdouble") if "c" in kinds else _IN_GENERAL


def _literal(row: Row, name: str) -> str:
    """An expression for the allowed error, in which `name` stands for the expected tensor."""
    if row.tolerance is None:
        return "None"
    allowed, base = _allowed(row), row.tolerance.base(row.expected.array)
    if not allowed.size or allowed.min() == allowed.max():
        return _written(allowed.max(initial=0))
    if allowed.size <= _LISTED:
        return _written(allowed)
    size = f"{name}.abs().double().nan_to_num(0, 0)"
    formula = f"{row.tolerance.atol} + {row.tolerance.rtol} * {size}"
    if (allowed == base).all():
        return formula
    with np.errstate(divide="ignore"):
        exponents = np.log2(np.where(allowed > base, allowed, 0)).astype("<f2")
    text = base64.b85encode(zlib.compress(exponents.tobytes())).decode()
    packed = f'decoded({name}, "{text}")'
    return f"{packed}.maximum({formula})" if base.any() else packed


def _written(allowed: Array) -> str:
    """Rounded up to three digits, so that whatever the oracle passes, the script does too."""
    if allowed.ndim:
        return f"[{', '.join(map(_written, allowed))}]"
    return f"{float(Context(3, ROUND_CEILING).create_decimal(f'{allowed:.12g}')):.3g}"
