"""The jobs that the daemon sends to a worker. This module imports no torch.

Cases and triggers travel as JSON text, which the service stores without reading it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from fuzzer.priority import Priority
from fuzzer.reach import Aim, Reach
from fuzzer.verdict import Kind
from fuzzer.yields import Yields
from strategies.coverage import Coverage
from strategies.features import Features

MAX_CASE_BYTES = 16 << 20


@dataclass(frozen=True)
class Target:
    """A backend, with the limits and the tolerance under which it runs."""

    backend: str  # as given to -b, settings included
    timeout: float = 120.0  # seconds for one run
    memory: int = 4 << 30  # resident bytes of the sandbox and its children
    rtol: float | None = None
    atol: float | None = None
    expect_kernel: str | None = None
    threads: int = 1  # that the backend computes with


@dataclass(frozen=True)
class BuildInfo:
    """Describes the installed build of a backend that has passed its canary."""

    # The name under which its failures are stored. That is its own name with its settings, unless
    # another backend confirms its findings.
    filed_under: str
    version: str  # with a fingerprint of the build
    environment: Mapping[str, str]  # versions, CPU or device model, driver


@dataclass(frozen=True)
class Known:
    """One trigger of a stored failure."""

    failure: int
    trigger: str


@dataclass(frozen=True)
class Suspect:
    """A failing case that has not been shrunk yet, and so is not yet a stored failure."""

    case: str
    kind: Kind
    ops: tuple[str, ...]
    nodes: int
    # Suspects with the same hint are probably one bug, so the queue takes other hints first.
    hint: str
    runs: int = 0  # the backend runs spent on it so far
    worth: float = Priority.MEDIUM.worth  # if it is new, going by all that its program holds
    passed: str = "[]"  # a JSON list of the candidates that passed before shrinking was paused
    source: str = ""  # of the search, which is credited with what comes of it


class Hunk(NamedTuple):
    """A part of a unified diff, as it is after the change."""

    start: int
    lines: tuple[str, ...]
    added: tuple[int, ...]  # positions in `lines`
    removed: tuple[
        tuple[int, int], ...
    ]  # the position of each gap, and the indentation of its code


@dataclass(frozen=True)
class Change:
    """A file or a function that `--focus` names, or a file of its diff."""

    file: str
    function: str = ""
    hunks: tuple[Hunk, ...] | None = None


@dataclass(frozen=True)
class Probe:
    """Start the backend and run its canary."""

    target: Target
    maps: bool = False  # whether to list its functions, and to find the focus among them
    focus: tuple[Change, ...] = ()


class Mode(StrEnum):
    """How a drawn program is run."""

    PLAIN = "plain"
    BACKWARD = "backward"  # gradients are compared too
    DYNAMIC = "dynamic"  # compiled once with symbolic sizes, and run at several
    INVALID = "invalid"  # changed so that eager rejects it, which the backend must do too


DEFAULT_MODES = (Mode.PLAIN, Mode.BACKWARD, Mode.DYNAMIC)


class Use(NamedTuple):
    """Where a user's model makes some calls."""

    model: str
    place: str  # the line and the submodule of the last call


class Fragment(NamedTuple):
    """A case, or one call of a model, or a few connected ones."""

    program: str  # as JSON
    use: Use | None


@dataclass(frozen=True)
class Likeness:
    """What the user's models and cases use. A campaign that is given one fuzzes around it."""

    ops: tuple[str, ...]
    dtypes: tuple[str, ...]
    fragments: tuple[Fragment, ...]


class Reaching(NamedTuple):
    """A small program, and the lines that it reaches in the functions in focus."""

    program: str | None  # as JSON. It is None if no single program was seen to reach them.
    reach: Reach


@dataclass(frozen=True)
class Scope:
    """What a campaign may draw."""

    ops: tuple[str, ...] | None = None
    dtypes: tuple[str, ...] | None = None
    modes: tuple[Mode, ...] = DEFAULT_MODES  # of these, those that the backend offers
    features: Features | None = None  # by default, those that the backend supports
    draws_options: bool = True
    like: Likeness | None = None
    focus: tuple[Change, ...] = ()


@dataclass(frozen=True)
class Fuzz:
    target: Target
    seed: int
    seconds: float  # no new pack starts after this
    cases: int  # at most
    scope: Scope = Scope()
    coverage: Coverage = field(default_factory=dict)
    known: tuple[Known, ...] = ()
    as_shipped: bool = False  # with no speed-up
    yields: Yields = field(default_factory=dict)  # in which older finds count less
    hints: Mapping[str, int] = field(default_factory=dict)  # how many suspects have had each
    parents: tuple[str, ...] = ()  # the cases of some stored failures, to mutate
    reach: Reach = field(default_factory=dict)  # of all campaigns on this build
    leads: tuple[str, ...] = ()  # programs, as JSON, to run once as they are
    aim: Aim = field(default_factory=Aim)
    reaching: tuple[Reaching, ...] = ()

    @property
    def like(self) -> Likeness | None:
        return self.scope.like


@dataclass(frozen=True)
class File:
    """Work on a suspect for a while. One that needs longer comes back, smaller."""

    target: Target
    suspect: Suspect
    seconds: float
    known: tuple[Known, ...] = ()
    like: Likeness | None = None
    as_shipped: bool = False
    aim: Aim = field(default_factory=Aim)


@dataclass(frozen=True)
class Retest:
    target: Target  # names the backend; the limits and the tolerance are the case's own
    case: str
    triggers: tuple[str, ...] = ()  # If the failure's triggers are given, it is located too.
    title: str | None = None  # If the failure's title is given, its scripts are written anew.
    runs: int = 3  # at most, of a case that fails


Job = Probe | Fuzz | File | Retest
