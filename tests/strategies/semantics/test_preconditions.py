"""Eager accepts these calls, although they mean nothing."""

import pytest
import torch

from strategies.catalogue.declarations import catalogue
from strategies.eager.interpreter import InvalidProgramError
from strategies.eager.trace import trace
from strategies.semantics.operators import RECORDS, semantics
from tests.written import Writer


def dilated(w, dilation):
    x, weight = w.input(2, 2, 1, 1), w.input(2, 1, 1, 1)
    return w.call("conv_transpose2d", x, weight=weight, dilation=(dilation, 1))


def normalised(w, momentum):
    statistics = {"running_mean": w.input(1), "running_var": w.input(1)}
    return w.call("batch_norm", w.input(2, 1), **statistics, momentum=momentum)


@pytest.mark.parametrize(
    ("call", "valid", "invalid", "problem"),
    [
        (dilated, 1, 0, "dilation is not positive"),
        (normalised, 1.0, 2.0, "momentum is not between 0 and 1"),
        (normalised, 0.0, -1.0, "momentum is not between 0 and 1"),
    ],
)
def test_a_program_that_breaks_a_precondition_is_invalid(call, valid, invalid, problem):
    w = Writer()
    trace(w.program(call(w, valid)))
    with pytest.raises(InvalidProgramError, match=problem):
        trace(w.program(call(w, invalid)))


def test_every_operator_with_a_window_or_a_momentum_has_a_precondition():
    checked = {"dilation", "groups", "kernel_size", "momentum", "stride"}
    lacking = {
        name
        for name, operator in catalogue().items()
        for spelling in operator.spellings.values()
        for signature in spelling.signatures
        if checked & {parameter.key for parameter in signature}
        and not semantics(name).preconditions
    }
    assert lacking == {"as_strided"}  # whose stride may well be zero


def test_every_record_names_a_real_operator():
    qualified = torch._C._dispatch_get_all_op_names()
    names = [name.partition("::")[2].partition(".")[0] for name in qualified]
    names += [*catalogue(), *dir(torch.Tensor), *dir(torch.nn.functional), "__get__"]
    assert RECORDS.keys() <= {name.strip("_") for name in names}
