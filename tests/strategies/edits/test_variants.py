import torch

from strategies.eager.facts import Fact, Property
from strategies.eager.trace import trace
from strategies.edits import variants
from strategies.program.model import Ref
from tests.written import Writer


def test_no_variant_hides_a_flag_that_is_still_set():
    w = Writer()
    pool = w.call("max_pool1d", w.input(1, 2), "F.max_pool1d", kernel_size=1, return_indices=True)
    calls = [
        c for v in variants.plainer(trace(w.program(Ref(pool.id, (1,))))) for c in v.program.calls
    ]
    assert calls and all(call.arguments["return_indices"] is True for call in calls)


def test_a_negative_index_has_a_variant_that_is_in_range():
    w = Writer()
    taken = w.call("take", w.holding(torch.ones(2)), index=w.holding(torch.tensor([-2])))
    start, negative = trace(w.program(taken)), Fact(Property.NEGATIVE)
    (variant,) = variants.applied(start, variants.without(negative, start.program.calls[0], start))
    assert negative not in variant.facts[taken.id]
