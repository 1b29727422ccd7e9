"""The jobs that the daemon sends to a worker, and their results. This module imports no torch.

Cases and triggers travel as JSON text, which the service stores without reading it.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from fuzzer.identity.priority import Priority
from fuzzer.verdict import Kind, Outcome, Verdict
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
    priority: int = Priority.MEDIUM.rank  # going by all that its program holds
    passed: str = "[]"  # a JSON list of the candidates that passed before shrinking was paused


class ScriptStatus(StrEnum):
    """What happened when a failure's standalone script was run."""

    VERIFIED = "verified"
    DID_NOT_FAIL = "did not fail"  # so the failure does not reproduce alone
    NOT_RUN = "not run"  # release 0.1.0 ran no scripts


@dataclass(frozen=True)
class Scripts:
    """A failure's reproducers, and what running them has shown."""

    script: str  # standalone
    script_status: ScriptStatus = ScriptStatus.NOT_RUN
    short: str | None = None
    output: str = ""  # what the backend printed under the short one, such as its warnings
    system: str = ""  # the output of PyTorch's `collect_env`, if its tracker takes the report


@dataclass(frozen=True)
class Finding:
    """A shrunk and confirmed case, with everything that is shown of it."""

    backend: str
    version: str
    title: str
    trigger: str
    identity: str  # the digest of its signature: a backend's findings that share one are one bug
    needs: tuple[str, ...]  # the trigger in words, a line for each call
    verdict: Verdict
    case: str
    source: str  # the Model and get_inputs()
    script: str  # standalone
    digest: str  # of the program alone: equal digests link failures across backends
    ops: tuple[str, ...]
    dtypes: tuple[str, ...]
    nodes: int
    size: int  # Of two minimized cases, the one with the lower size is kept.
    minimized: bool
    rate: float  # the share of runs in a fresh sandbox that failed
    environment: Mapping[str, str]
    stage: str | None = None  # the first stage of the backend that is wrong
    locations: tuple[str, ...] = ()  # each is `file:line function`, the likeliest first
    priority: Priority = Priority.MEDIUM
    priority_reason: str = ""
    kernels: tuple[str, ...] = ()
    documented: str | None = None  # the backend's documented limit that explains it
    runs: int = 0  # all the backend runs that it took
    # These are as in Scripts.
    script_status: ScriptStatus = ScriptStatus.NOT_RUN
    short: str | None = None
    system: str = ""


@dataclass(frozen=True)
class Sighting:
    """Another trigger of a failure, such as a second operator that shares its converter."""

    failure: int | None  # None stands for the failure of the finding that it comes with
    trigger: str
    identity: str
    title: str
    source: str
    ops: tuple[str, ...] = ()


@dataclass(frozen=True)
class Relocation:
    """Where a stored failure arises on the build that it was retested on."""

    sighting: Sighting
    stage: str | None
    locations: tuple[str, ...]
    priority: Priority
    priority_reason: str


@dataclass(frozen=True)
class Probe:
    """Start the backend and run its canary."""

    target: Target


class Mode(StrEnum):
    """How a drawn program is run."""

    PLAIN = "plain"
    BACKWARD = "backward"  # gradients are compared too
    DYNAMIC = "dynamic"  # compiled once with symbolic sizes, and run at several
    INVALID = "invalid"  # changed so that eager rejects it, which the backend must do too


DEFAULT_MODES = (Mode.PLAIN, Mode.BACKWARD, Mode.DYNAMIC)


class Fragment(NamedTuple):
    """One call of a user's model, or a few connected ones."""

    program: str  # as JSON
    place: str  # the line and the submodule of the last call


@dataclass(frozen=True)
class Likeness:
    """What a user's model uses. A campaign that is given one fuzzes around it."""

    model: str
    ops: tuple[str, ...]
    dtypes: tuple[str, ...]
    fragments: tuple[Fragment, ...]


@dataclass(frozen=True)
class Fuzz:
    target: Target
    seed: int
    seconds: float  # no new pack starts after this
    cases: int  # at most
    ops: tuple[str, ...] | None = None
    dtypes: tuple[str, ...] | None = None
    modes: tuple[Mode, ...] = DEFAULT_MODES  # of these, those that the backend offers
    draws_options: bool = True
    features: Features | None = None  # by default, those that the backend supports
    coverage: Coverage = field(default_factory=dict)
    known: tuple[Known, ...] = ()
    like: Likeness | None = None
    as_shipped: bool = False  # with no speed-up


@dataclass(frozen=True)
class Shrink:
    """Shrink for a while. A suspect that needs longer comes back, smaller, as `unfinished`."""

    target: Target
    suspect: Suspect
    seconds: float
    known: tuple[Known, ...] = ()
    like: Likeness | None = None
    as_shipped: bool = False


@dataclass(frozen=True)
class Retest:
    target: Target  # names the backend; the limits and the tolerance are the case's own
    case: str
    triggers: tuple[str, ...] = ()  # If the failure's triggers are given, it is located too.
    title: str | None = None  # If the failure's title is given, its scripts are written anew.


Job = Probe | Fuzz | Shrink | Retest


class SweepProgress(NamedTuple):
    operators: int = 0
    plain: int = 0  # the operators that have been tried in their plainest form
    varied: int = 0  # those whose spellings and arguments have been tried too

    @property
    def is_in_first_pass(self) -> bool:
        return self.plain < self.operators

    @property
    def is_done(self) -> bool:
        return self.plain == self.varied == self.operators


@dataclass
class Result:
    """What a job did. A job that is stopped early still returns what it has."""

    build: BuildInfo | None = None
    unavailable: str | None = None  # why the backend cannot run, and what to install
    was_killed: bool = False  # whether that is because a signal from outside ended its start
    verdicts: Counter[Outcome] = field(default_factory=Counter)  # of drawn programs
    operators: int = 0  # calls that ran on the whole backend and were compared
    sweep: SweepProgress | None = None
    coverage: Coverage = field(default_factory=dict)  # to be added to what is stored
    suspects: list[Suspect] = field(default_factory=list)
    recurred: Counter[int] = field(default_factory=Counter)  # known failures met again, by id
    finding: Finding | None = None
    sightings: list[Sighting] = field(default_factory=list)
    # Where the job's model makes the calls of a failure, by its id. None stands for the finding's.
    uses: dict[int | None, str] = field(default_factory=dict)
    unfinished: Suspect | None = None
    runs: int = 0  # of the backend, for the suspect of a shrink job
    verdict: Verdict | None = None  # of a retest
    relocation: Relocation | None = None
    scripts: Scripts | None = None  # of a retest
    # The speed-ups, stages and source paths that do not work on this build, each with the reason.
    left_out: dict[str, str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # bugs of torchdissent itself, as tracebacks
    seconds: float = 0.0
    backend_seconds: float = 0.0  # the part of `seconds` that was spent inside the backend
