"""The members of a pack, and which of them each of the pack's results and lines belongs to."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fuzzer.observation.value_sets import value_set
from fuzzer.subject import Subject
from fuzzer.verdict import Place
from strategies.program.model import Program
from strategies.program.pack import pack, renumbered
from strategies.source.render import calls_by_line, names_of, source


@dataclass(frozen=True, eq=False)
class Member:
    program: Program
    risk: float = 0  # how likely it is to spoil a pack, so that the safe ones share large packs
    variants: tuple[Program, ...] = ()  # the same program with other values


class Pack:
    def __init__(self, members: Sequence[Program]) -> None:
        self.members, self.whole = members, pack(members)

    def subject(self) -> Subject:
        return Subject(source(self.whole), options=self.whole.options, excerpt=self._excerpt)

    def in_place_of(self, first: Subject) -> Subject:
        """Return the subject of this pack, given that of one which differs only in its values."""
        values = value_set(leaf.tensor() for leaf in self.whole.inputs)
        return replace(first, values=values, excerpt=self._excerpt)

    def owner(self, place: Place) -> int:
        """Return the position of the member that a result belongs to."""
        if isinstance(place.key, str):
            id = self._held[place.key.partition(".")[0]]
        else:
            id = (self.whole.outputs if place.role == "output" else self.whole.inputs)[place.key].id
        return self._owners[max(id, ~id)]

    def owners_of_lines(self, lines: Collection[int]) -> set[int]:
        """Return the positions of the members whose calls stand on these lines of the source."""
        calls = calls_by_line(self.whole) if lines else {}
        return {self._owners[calls[line].id] for line in lines if line in calls}

    def _excerpt(
        self, needed: Collection[Place], places: Iterable[Place]
    ) -> tuple[Subject, list[Place]] | None:
        """Pack only the owners of the needed places, if that leaves out half the calls."""
        owners = set(map(self.owner, needed))
        kept = [member for i, member in enumerate(self.members) if i in owners]
        if 2 * sum(len(member.calls) for member in kept) > len(self.whole.calls):
            return None
        return Pack(kept).subject(), [place for place in places if self.owner(place) in owners]

    @cached_property
    def _owners(self) -> dict[int, int]:
        placed = enumerate(renumbered(self.members))
        return {node.id: i for i, member in placed for node in member.leaves + member.calls}

    @cached_property
    def _held(self) -> dict[str, int]:
        """A module's own state, such as a count of batches, goes by the name of the module."""
        names = names_of(self.whole)
        return {name.split(".")[1]: id for id, name in names.items() if "self." in name}
