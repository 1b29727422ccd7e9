"""Whether a backend's wrong result is eager's result for the call without its options."""

import inspect
import math
from dataclasses import replace

from torch import Tensor

from fuzzer.verdict import Difference
from strategies.catalogue.declarations import signature_of, spelling_of
from strategies.catalogue.signature import REQUIRED
from strategies.catalogue.spelling import Function, resolve
from strategies.dtypes import name_of
from strategies.eager.trace import try_trace
from strategies.program.model import Program


def ignored(program: Program, difference: Difference) -> str:
    """The arguments that were ignored, or nothing."""
    if len(program.calls) != 1 or len(program.outputs) != 1:
        return ""
    (call,) = program.calls
    required = {p.key for p in signature_of(call) if p.default is REQUIRED}
    kept = {key: value for key, value in call.arguments.items() if key in required}
    options = sorted(call.arguments.keys() - kept)
    plain = try_trace(program.with_call(replace(call, arguments=kept))) if options else None
    if plain is None or not _is_what_it_gave(plain.interpreter[program.outputs[0]], difference):
        return ""
    # A function written in Python hands a tracer its options by keyword, however it was called.
    if isinstance(spelling_of(call), Function) and inspect.isfunction(resolve(call.spelling)):
        return "its keywords"
    return ", ".join(options)


def _is_what_it_gave(result: object, difference: Difference) -> bool:
    if not isinstance(result, Tensor):
        return False
    if difference.actual_type != f"{name_of(result.dtype)}{list(result.shape)}":
        return False
    wrong = [element for element in difference.elements if element.wrong]
    if not result.is_floating_point():
        return all(e.actual == str(result[e.index].item()) for e in wrong)
    return all(math.isclose(float(e.actual), result[e.index], rel_tol=1e-5) for e in wrong)
