"""Which lines of a backend's source have run. Plain data, and free of torch.

A set of lines is an integer, in which bit n stands for line n. Only statements inside functions
count, each by its first line, since the others run when their module is imported.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

Reach = Mapping[str, int]
"""Sets of lines, by the path of their file from the top of its package."""


class Definition(NamedTuple):
    """A function. The statements of the functions inside it are not its own."""

    name: str  # qualified
    line: int
    offsets: int  # its statements, as a set of lines that counts from `line`

    @property
    def lines(self) -> int:
        return self.offsets << self.line


SourceMap = Mapping[str, tuple[Definition, ...]]
"""The functions of each file, by its path."""


class Goal(NamedTuple):
    """A function that a campaign is aimed at."""

    path: str
    name: str
    changed: int  # the lines to reach
    lines: int  # all of its lines

    def __str__(self) -> str:
        return f"{self.path}:{self.name}"


@dataclass(frozen=True)
class Aim:
    """What `--focus` comes to on one build."""

    goals: tuple[Goal, ...] = ()
    unseen: tuple[str, ...] = ()  # changes that no probe can see, in words

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(goal.path for goal in self.goals))

    @property
    def changed(self) -> Reach:
        return union({goal.path: goal.changed} for goal in self.goals)

    @property
    def lines(self) -> Reach:
        return union({goal.path: goal.lines} for goal in self.goals)


def as_set(lines: Iterable[int]) -> int:
    return sum(1 << line for line in set(lines))


def listed(lines: int) -> list[int]:
    return [line for line, bit in enumerate(reversed(f"{lines:b}")) if bit == "1"]


def union(reaches: Iterable[Reach]) -> Reach:
    total: dict[str, int] = {}
    for reach in reaches:
        total |= {path: total.get(path, 0) | lines for path, lines in reach.items()}
    return total


def common(one: Reach, other: Reach) -> Reach:
    return {path: both for path, lines in one.items() if (both := lines & other.get(path, 0))}


def without(one: Reach, other: Reach) -> Reach:
    return {path: rest for path, lines in one.items() if (rest := lines & ~other.get(path, 0))}


def functions_in(reach: Reach, source_map: SourceMap) -> Iterator[str]:
    """Yield each function that has one of the lines, as `path:name`."""
    for path, lines in reach.items():
        yield from (f"{path}:{x.name}" for x in source_map.get(path, ()) if x.lines & lines)
