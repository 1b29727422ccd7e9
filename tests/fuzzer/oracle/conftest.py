import pytest

from fuzzer.backends.base import Backend, Traits, uncompiled
from fuzzer.observation.observe import observe
from fuzzer.oracle.reference import Reference
from fuzzer.subject import Subject

TEMPLATE = """
import torch
import torch.nn.functional as F
from math import inf, nan
from types import SimpleNamespace
from torch import tensor as T

class Model(torch.nn.Module):
    def forward(self, x=None, y=None, z=None):
        {statements}return {result}

def get_inputs():
    torch.manual_seed(1)
    return {inputs}
"""


def subject_of(body, inputs):
    statements, _, result = body.rpartition("; ")
    statements += "; " * bool(statements)
    return Subject(TEMPLATE.format(statements=statements, result=result, inputs=inputs))


@pytest.fixture
def reference():
    return lambda body, inputs: Reference(subject_of(body, f"[{inputs}]"))


@pytest.fixture
def judge():
    """The verdict on a backend that computes `instead` where the model says `body`."""

    def verdict(body, inputs, instead, *, rtol=None, atol=None, thorough=False, **traits):
        inputs = inputs if inputs.startswith("(") else f"[{inputs}]"
        backend = Backend(uncompiled(lambda model, given: model(*given)), traits=Traits(**traits))
        observation = observe(subject_of(instead, inputs), backend)
        reference = Reference(subject_of(body, inputs), rtol, atol, thorough=thorough)
        return reference.judge(observation, backend.traits)

    return verdict
