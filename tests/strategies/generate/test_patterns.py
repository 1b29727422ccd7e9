import pytest
from hypothesis import strategies as st

from strategies.catalogue.declarations import operators_with
from strategies.generate.builder import Builder
from strategies.generate.choices import RejectedDrawError
from strategies.generate.draw import Draw
from strategies.generate.menu import Menu
from strategies.generate.near_miss import NearMiss
from strategies.generate.patterns import PATTERNS, attention
from strategies.generate.sampling import sample


def drawn(pattern, count):
    """Return the programs in which the pattern was drawn to its end."""

    @st.composite
    def programs(source):
        builder = Builder(Draw(source), Menu(dict.fromkeys(operators_with(), 1)))
        try:
            pattern(NearMiss(builder, PATTERNS[pattern]))
        except RejectedDrawError:
            return None
        return builder.program()

    return list(filter(None, sample(programs(), count, seed=0)))


@pytest.mark.parametrize("pattern", PATTERNS, ids=lambda pattern: pattern.__name__)
def test_a_pattern_is_usually_valid_and_keeps_to_its_length(pattern):
    programs = drawn(pattern, 12)
    assert len(programs) >= 5
    assert max(len(program.calls) for program in programs) <= PATTERNS[pattern]


def test_a_pattern_comes_exactly_and_with_each_kind_of_near_miss():
    programs = drawn(attention, 150)
    first = [program.calls[0] for program in programs if program.calls[0].op == "transpose"]
    swapped = [(call.arguments["dim0"], call.arguments["dim1"]) for call in first]
    assert len(programs) / 2 < swapped.count((-2, -1)) < len(swapped)
    assert any(len(program.outputs) > 1 for program in programs)
    assert any(len({leaf.shape for leaf in program.inputs[:3]}) > 1 for program in programs)
