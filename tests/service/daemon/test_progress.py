from fuzzer.results import Searched
from service.daemon.progress import Score
from strategies.coverage import ANY, Tally


def test_only_operators_with_a_compared_call_count_as_compared():
    coverage = {
        ("abs", ANY): Tally(passed=1),
        ("neg", ANY): Tally(failed=1),
        ("sort", ANY): Tally(refused=1, raised=1),
        ("sort", "swept=1"): Tally(passed=1),
    }
    assert Score.of(Searched(coverage=coverage)).compared_ops == {"abs", "neg"}
