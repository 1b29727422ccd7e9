"""Options can be pinned, run on the real backends, and change what those do."""

import pytest
import torch
from torch._inductor.utils import run_and_get_code

from fuzzer.backends import dynamo, registry
from fuzzer.backends.base import UnavailableError
from fuzzer.backends.spec import Spec
from fuzzer.backends.speedups import applied
from fuzzer.observation.observe import observe
from fuzzer.oracle.reference import Reference
from fuzzer.subject import Subject
from fuzzer.verdict import Outcome

SUBJECT = Subject("""
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(40, 32)

    def forward(self, x, y):
        return torch.softmax(self.linear(x), 1), y + y

def get_inputs():
    return [torch.randn(128, 40), torch.randn(6, 48)[:, :20]]
""")
# What the source that Inductor generates has with an option, and lacks by default.
TRACES = {
    "inductor,dynamic=true": "int64_t ks0",
    "inductor,freezing=true": "_frozen_param",
    "inductor,threads=4": "pragma omp parallel",
    "inductor-triton,dynamic=true": "ks0",
    "inductor-triton,persistent_reductions=false": "for r0_offset in",
    "inductor-triton,prefer_nd_tiling=true": "YBLOCK",
    "inductor-triton,use_block_ptr=true": "make_block_ptr",
}
# AOTInductor, and options with a set-up of their own, take a quarter of a minute each.
QUICK = [
    str(Spec(name, {option.name: option.values[-1]}))
    for name in registry.BUILT_IN
    for option in registry.configure(name).options
    if name != "aoti" and not option.needs_set_up
]


def generated(spec):
    """Check that a backend is right on the subject. Return the source that Inductor generated."""
    if absent := registry.missing(registry.resolve(spec).name):
        pytest.skip(f"needs {absent[0]}")
    try:
        backend, threads = registry.load(spec), torch.get_num_threads()
    except UnavailableError as error:
        if torch.__version__.startswith("2.13."):  # It has every option.
            raise
        pytest.skip(str(error))
    torch.set_num_threads(backend.threads or 1)
    try:
        with dynamo.empty_graph_cache(), applied(backend.speedups):
            observed, sources = run_and_get_code(observe, SUBJECT, backend)
    finally:
        torch.set_num_threads(threads)
    verdict = Reference(SUBJECT).judge(observed, backend.traits)
    assert verdict.outcome is Outcome.PASS, verdict.explanation
    return "\n".join(sources)


@pytest.mark.parametrize("spec", QUICK)
def test_an_option_runs(spec):
    assert registry.canonical(spec) == spec
    assert TRACES.get(spec, "") in generated(spec)


@pytest.mark.parametrize("name", ["inductor", "inductor-triton"])
def test_the_defaults_leave_no_trace_of_an_option(name):
    source = generated(name)
    assert set(TRACES) <= set(QUICK)
    assert not [spec for spec in TRACES if spec.startswith(f"{name},") and TRACES[spec] in source]


def test_a_warm_cache_is_hit():
    (counters := torch._dynamo.utils.counters).clear()
    generated("inductor,warm_cache=true")
    assert counters["inductor"]["fxgraph_cache_hit"] == 1
