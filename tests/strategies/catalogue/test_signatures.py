"""The declarations, held against the signatures that torch itself gives."""

from collections import defaultdict
from fnmatch import fnmatchcase
from itertools import islice

import pytest

from strategies.catalogue.declarations import catalogue, signature_of, spelling_of
from strategies.catalogue.spelling import Module
from strategies.program.model import refs

# Each entry is `operator.parameter`, where `*` stands for any text.
NEVER_VARIED = {
    "only dense tensors in ordinary memory are fuzzed": "*.layout *.pin_memory",
    "a module gets its state by assignment, which settles these": """
        conv*.device conv*.dtype *linear.device *linear.dtype prelu.device prelu.dtype prelu.init
        batch_norm.device batch_norm.dtype group_norm.device group_norm.dtype
        instance_norm.device instance_norm.dtype layer_norm.device layer_norm.dtype
        rms_norm.device rms_norm.dtype embedding*.device embedding*.dtype
        *_cell.device *_cell.dtype multi_head_attention.device multi_head_attention.dtype
    """,
    "private to torch": "*._* expand.implicit elu.scale elu.input_scale",
    "deprecated: another parameter says the same": """
        *.size_average *_loss.reduce *cross_entropy*.reduce kl_div.reduce
        hardtanh.min_value hardtanh.max_value
    """,
    "it would make the call random": """
        rrelu.training rrelu.generator scaled_dot_product_attention.dropout_p
    """,
    "eager on the CPU refuses any other value": """
        *mm.out_dtype conv_transpose*.padding_mode gru.nonlinearity lstm.nonlinearity
        gru.proj_size rnn.proj_size
    """,
    "it overwrites the weight": "embedding*.max_norm embedding*.norm_type",
    "the shapes of the results would depend on values": "tensor_split.tensor_indices_or_sections",
    "it makes gradients sparse": "embedding*.sparse gather.sparse_grad",
    "that overload is another operator: maximum, max, type_as or view_dtype": """
        max.other min.other maximum.dim maximum.keepdim minimum.dim minimum.keepdim to.other
        view.dtype
    """,
}
PATTERNS = " ".join(NEVER_VARIED.values()).split()
DEFAULT = object()


def parameters(name):
    spellings = catalogue()[name].spellings.values()
    return {p.key for spelling in spellings for found in spelling.signatures for p in found}


def left_out(name):
    return {
        key
        for key in parameters(name)
        if any(fnmatchcase(f"{name}.{key}", pattern) for pattern in PATTERNS)
    }


def passed(call, program):
    """The arguments of a call, with those that a module derives from its weights."""
    arguments, spelling = dict(call.arguments), spelling_of(call)
    if isinstance(spelling, Module):
        leaves = {leaf.id: leaf for leaf in program.leaves}
        state = {key: leaves[ref.id] for key, ref in spelling.state(arguments).items()}
        arguments = {**spelling.derive(arguments | state), **arguments}
    defaults = {p.key for p in signature_of(call) if p.is_default(arguments.get(p.key, p.default))}
    return {key: value for key, value in arguments.items() if key not in defaults}


def varied(name, programs):
    """After each call, the parameters that have held a tensor, or two different values."""
    seen, found, keys = defaultdict(set), set(), parameters(name)
    for arguments in (passed(call, program) for program in programs for call in program.calls):
        for key in keys:
            value = arguments.get(key, DEFAULT)
            seen[key].add(value)
            if len(seen[key]) > 1 or any(refs(value)):
                found.add(key)
        yield found


@pytest.mark.parametrize("name", catalogue())
def test_every_parameter_varies_unless_it_is_listed(name, programs_of):
    wanted = parameters(name) - left_out(name)
    for found in varied(name, programs_of(name)):
        if wanted <= found:
            break
    assert wanted - found == set()


@pytest.mark.parametrize("name", [name for name in catalogue() if left_out(name)])
def test_no_listed_parameter_varies(name, programs_of):
    *_, found = varied(name, islice(programs_of(name), 12))
    assert found & left_out(name) == set()


@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_listed_parameter_exists(pattern):
    assert any(
        fnmatchcase(f"{name}.{key}", pattern) for name in catalogue() for key in parameters(name)
    )
