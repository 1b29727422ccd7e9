"""What comes of each kind of job. This module imports no torch."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fuzzer.findings import Finding, Relocation, Scripts, Sighting
from fuzzer.jobs import BuildInfo, Reaching, Suspect, Use
from fuzzer.reach import Aim, Reach, SourceMap, union
from fuzzer.verdict import Outcome, Verdict
from fuzzer.yields import Yields, combined
from strategies.coverage import Coverage, add


class SweepProgress(NamedTuple):
    operators: int = 0
    plain: int = 0  # the operators that have been tried in their plainest form
    varied: int = 0  # those whose spellings and arguments have been tried too

    @property
    def is_done(self) -> bool:
        return self.plain == self.varied == self.operators


@dataclass(frozen=True)
class Mapped:
    """What a probe found in the backend's source."""

    functions: SourceMap
    aim: Aim
    filenames: Mapping[str, str] = field(default_factory=dict)  # on the worker's machine, by path


class Discovery(NamedTuple):
    """Programs that shared a compile, which reached lines that nothing had reached before."""

    programs: tuple[str, ...]  # as JSON
    reach: Reach  # those lines


@dataclass
class Searched:
    """What a fuzz job has done so far."""

    verdicts: Counter[Outcome] = field(default_factory=Counter)  # of drawn programs
    operators: int = 0  # calls that ran on the whole backend and were compared
    sweep: SweepProgress | None = None
    coverage: Coverage = field(default_factory=dict)  # to be added to what is stored
    suspects: list[Suspect] = field(default_factory=list)
    recurred: Counter[int] = field(default_factory=Counter)  # known failures met again, by id
    yields: Yields = field(default_factory=dict)
    repeats: int = 0  # failing programs that were not handed on, since several like them have been
    vanished: int = 0  # those that failed once in a pack, and neither alone nor beside the others
    discoveries: list[Discovery] = field(default_factory=list)
    leads: int = 0  # how many of the job's leads have been run
    reaching: list[Reaching] = field(default_factory=list)
    on_target: Reach = field(default_factory=dict)  # the changed lines that were reached
    hits: Counter[str] = field(default_factory=Counter)  # programs that did so, by function

    def plus(self, more: "Searched") -> "Searched":
        add(coverage := dict(self.coverage), more.coverage)
        return Searched(
            self.verdicts + more.verdicts,
            self.operators + more.operators,
            more.sweep,
            coverage,
            self.suspects + more.suspects,
            self.recurred + more.recurred,
            combined(self.yields, more.yields),
            self.repeats + more.repeats,
            self.vanished + more.vanished,
            self.discoveries + more.discoveries,
            self.leads + more.leads,
            self.reaching + more.reaching,
            union([self.on_target, more.on_target]),
            self.hits + more.hits,
        )


@dataclass(frozen=True)
class New:
    """The suspect shows a confirmed failure that no known trigger explains."""

    finding: Finding
    sightings: tuple[Sighting, ...] = ()
    fault: str | None = None  # of ours, which cut its description short


@dataclass(frozen=True)
class Recognised:
    """The suspect shows a stored failure."""

    failure: int
    sightings: tuple[Sighting, ...] = ()


@dataclass(frozen=True)
class NotReproduced:
    """The suspect passed when it was run again."""


@dataclass(frozen=True)
class Older:
    """The build that the campaign compares with does not get the suspect right either."""


@dataclass(frozen=True)
class Unfinished:
    """Time ran out. The suspect goes back into the queue, as far as it has been shrunk."""

    suspect: Suspect


@dataclass(frozen=True)
class Faulted:
    """Our own code raised, or its process died, so nothing is known of the suspect."""

    fault: str | None = None  # the traceback, unless it has been reported already


Ending = New | Recognised | NotReproduced | Older | Unfinished | Faulted


@dataclass(frozen=True)
class Filed:
    """What came of a suspect."""

    ending: Ending
    suspects: tuple[Suspect, ...] = ()  # other failures that were met on the way
    runs: int = 0  # of the backend


@dataclass(frozen=True)
class Retested:
    verdict: Verdict
    relocation: Relocation | None = None
    scripts: Scripts | None = None


Report = Mapped | Searched | Filed | Retested


@dataclass(frozen=True)
class Result:
    """A job's report, with the state in which it found the backend."""

    report: Report | None = None  # A job that could not begin has none.
    build: BuildInfo | None = None
    unavailable: str | None = None  # why the backend cannot run, and what to install
    bad_input: str | None = None  # why the job's focus does not suit the backend
    was_killed: bool = False  # whether that is because a signal from outside ended its start
    # Where a model of the job makes the calls of a failure, by its id. None stands for a new one.
    uses: Mapping[int | None, Use] = field(default_factory=dict)
    # The speed-ups, stages and source paths that do not work on this build, each with the reason.
    left_out: Mapping[str, str] = field(default_factory=dict)
    fault: str | None = None  # the traceback of a bug of torchdissent itself
    seconds: float = 0.0
    backend_seconds: float = 0.0  # the part of `seconds` that was spent inside the backend
