"""The operators from which a program is drawn."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from strategies.catalogue.declarations import Operator, catalogue
from strategies.generate.choices import Choices
from strategies.generate.motifs import Slot


@dataclass(frozen=True)
class Menu:
    """The operators that may be drawn, each with its weight."""

    weights: Mapping[str, float]

    @cached_property
    def _table(self) -> tuple[list[str], list[float]]:
        return list(self.weights), list(accumulate(self.weights.values()))

    @cached_property
    def _parts(self) -> dict[Slot, "Menu"]:
        return {}

    def pick(self, choose: Choices) -> Operator:
        names, cumulative = self._table
        return catalogue()[names[choose.index(cumulative)]]

    def part(self, slot: Slot) -> "Menu":
        """Return the menu of only those operators that fit the slot."""
        if slot not in self._parts:
            kept = {name: w for name, w in self.weights.items() if slot(catalogue()[name])}
            self._parts[slot] = Menu(kept)
        return self._parts[slot]
