import pytest

from service.store import ledger, listing, queries, usage
from service.store.acceptance import Accepted
from service.store.database import writing
from service.store.filters import Filter
from service.store.listing import Sort
from service.store.models import Failure


@pytest.mark.parametrize(
    ("then", "now", "is_same"),
    [
        ("`input.flip(dims)`(several in dims): x", "`input.flip(dims)` with several dims: x", True),
        ("Surrogate.apply -> grad: x", "autograd.Function → torch.func.grad: x", True),
        ("nn.LayerNorm: raises TypeError", "nn.LayerNorm without weight: raises TypeError", True),
        ("nn.LayerNorm without bias: x", "nn.LayerNorm without weight: x", False),
        ("sum(dim<0): x", "sum(dim=0): x", False),
    ],
)
def test_a_title_of_an_earlier_release_still_accepts_its_failure(then, now, is_same):
    assert Accepted(None, [then]).includes(Failure(id=1, title=now)) == is_same


def test_the_list_goes_by_weight_and_the_users_own_model_counts_most(engine, finding):
    with writing(engine) as session:
        for op, priority, weight in [("a", "high", 2), ("b", "high", 9), ("c", "medium", 1)]:
            ledger.record(session, finding(op, priority=priority, weight=weight))
        assert [x.id for x in listing.failures(session, Filter(), Sort.PRIORITY)] == [2, 1, 3]
        usage.record_use(queries.stored(session, 3), "/src/net.py", "at /src/net.py:4")
        ids, cursor = [], None
        for _ in range(3):
            page = listing.page(session, Filter(), Sort.PRIORITY, cursor, 1)
            ids, cursor = [*ids, page.failures[0].id], page.next_cursor
        assert ids == [3, 2, 1]
        assert "net.py" in queries.stored(session, 3).evidence.priority_reason
