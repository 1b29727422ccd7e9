from itertools import islice

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from strategies.catalogue import selection
from strategies.catalogue.declarations import catalogue
from strategies.catalogue.signature import overloads
from strategies.edits.modes import with_gradients
from strategies.source.render import source

# Core ATen operators that are called by another name, each with the operator that leads to it.
CALLED_AS = {
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "_adaptive_avg_pool3d": "adaptive_avg_pool3d",
    "_cdist_forward": "cdist",
    "_embedding_bag": "embedding_bag",
    "_fft_c2r": "irfft",
    "_fft_r2c": "rfft",
    "_local_scalar_dense": "item",
    "_log_softmax": "log_softmax",
    "_pdist_forward": "pdist",
    "_softmax": "softmax",
    "_to_copy": "to",
    "alias": "getitem",
    "constant_pad_nd": "pad",
    "grid_sampler_2d": "grid_sample",
    "index": "getitem",
    "max_pool2d_with_indices": "max_pool2d",
    "max_pool3d_with_indices": "max_pool3d",
    "native_group_norm": "group_norm",
    "native_layer_norm": "layer_norm",
    "reflection_pad1d": "pad",
    "reflection_pad2d": "pad",
    "reflection_pad3d": "pad",
    "replication_pad2d": "pad",
    "replication_pad3d": "pad",
    "slice": "getitem",
    "upsample_bilinear2d": "interpolate",
    "upsample_nearest2d": "interpolate",
}

UNREACHED = {
    "it draws random numbers": "native_dropout rand randn randperm",
    "its values are uninitialised": "empty empty_strided resize_",
    "only autograd calls it": """
        _adaptive_avg_pool2d_backward avg_pool2d_backward convolution_backward
        embedding_dense_backward max_pool2d_with_indices_backward native_group_norm_backward
        native_layer_norm_backward
    """,
    "only tracing calls it, in place of batch_norm": """
        _native_batch_norm_legit _native_batch_norm_legit_no_training
    """,
    "only tracing calls it, for a size or a stride": """
        sym_is_contiguous sym_numel sym_size sym_storage_offset sym_stride
    """,
}


class Dispatched(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.overloadpacket.__name__)
        return func(*args, **kwargs or {})


def built(program):
    namespace = {}
    exec(source(program), namespace)
    return namespace["Model"](), namespace["get_inputs"]()


def core_operators():
    registered = torch._C._dispatch_get_all_op_names()
    aten = {
        n.removeprefix("aten::").partition(".")[0] for n in registered if n.startswith("aten::")
    }
    return {name for name in aten if any(torch.Tag.core in o.tags for o in overloads(name))}


def test_there_are_at_least_300_operators():
    assert len(catalogue()) >= 300


def test_no_two_operators_answer_to_one_name():
    available = [name for name, each in catalogue().items() if each.is_available]
    assert list(map(selection.operators, available)) == [(name,) for name in available]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", catalogue())
def test_every_spelling_is_drawn_and_its_source_runs(name, programs_of):
    unseen = set(catalogue()[name].spellings)
    for program in programs_of(name):
        if new := unseen & {call.spelling for call in program.calls}:
            unseen -= new
            model, inputs = built(program)
            with torch.no_grad():
                assert model(*inputs) is not None
        if not unseen:
            break
    assert not unseen


def test_every_core_operator_is_declared_or_left_out_for_a_reason():
    listed = {*CALLED_AS, *" ".join(UNREACHED.values()).split()}
    undeclared = core_operators() - set(catalogue())
    assert undeclared - listed == set()
    assert listed & set(catalogue()) == set()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("core", "name"), CALLED_AS.items())
def test_a_core_operator_is_reached_under_its_public_name(core, name, programs_of):
    def reaches(program):
        model, inputs = built(program)
        with Dispatched() as dispatched:
            model(*inputs)
        return core in dispatched.names

    # Some kernels run only where a gradient is wanted.
    drawn = (each for p in islice(programs_of(name), 1000) for each in (p, with_gradients(p)))
    assert any(map(reaches, filter(None, drawn)))


def test_a_function_of_a_submodule_has_its_own_overloads():
    assert set(catalogue()["cholesky"].overloads) == {"torch.ops.aten.linalg_cholesky.default"}
