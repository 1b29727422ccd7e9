"""What the daemon asks of a worker, and what comes back. Plain data, and free of torch.

Cases and triggers cross as JSON text, which the service stores without reading.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from fuzzer.verdict import Kind, Outcome, Verdict
from strategies.coverage import Coverage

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
    """What a backend that passed its canary says of itself."""

    # Where its failures are filed: its own name with its settings, or the backend that
    # confirms its findings.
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
    """A failing case that is not yet shrunk, and so not yet a failure."""

    case: str
    kind: Kind
    ops: tuple[str, ...]
    nodes: int
    # Suspects with one hint are probably one bug, so the queue takes other hints first.
    hint: str
    runs: int = 0  # backend runs spent on it so far


@dataclass(frozen=True)
class Finding:
    """A shrunk and confirmed case, with all that is ever shown of it."""

    backend: str
    version: str
    title: str
    trigger: str
    identity: str  # findings of one backend with one identity are one failure
    needs: tuple[str, ...]  # the trigger in words, a line for each call
    verdict: Verdict
    case: str
    source: str  # the Model and get_inputs()
    script: str  # standalone
    digest: str  # of the program alone: equal digests link failures across backends
    ops: tuple[str, ...]
    dtypes: tuple[str, ...]
    nodes: int
    size: int  # of two minimized cases, the one with the lower size is kept
    minimized: bool
    rate: float  # the share of runs in a fresh sandbox that failed
    environment: Mapping[str, str]
    joins: int | None = None  # the known failure that has the same cause
    stage: str | None = None  # the first stage of the backend that is wrong
    kernels: tuple[str, ...] = ()
    documented: str | None = None  # why it is to be ignored: the backend documents this limit
    runs: int = 0  # backend runs that shrinking took


@dataclass(frozen=True)
class Probe:
    """Start the backend and run its canary."""

    target: Target


class Mode(StrEnum):
    """How a drawn program is run."""

    PLAIN = "plain"
    BACKWARD = "backward"  # gradients are compared too
    DYNAMIC = "dynamic"  # compiled once with symbolic sizes, and run at several


@dataclass(frozen=True)
class Fuzz:
    target: Target
    seed: int
    seconds: float  # no new pack starts after this
    cases: int  # at most
    ops: tuple[str, ...] | None = None
    dtypes: tuple[str, ...] | None = None
    modes: tuple[Mode, ...] = tuple(Mode)  # of these, those that the backend offers
    coverage: Coverage = field(default_factory=dict)
    known: tuple[Known, ...] = ()


@dataclass(frozen=True)
class Shrink:
    """Shrink for a while. A suspect that needs longer comes back, smaller, as `unfinished`."""

    target: Target
    suspect: Suspect
    seconds: float
    known: tuple[Known, ...] = ()


@dataclass(frozen=True)
class Retest:
    target: Target  # names the backend; the limits and the tolerance are the case's own
    case: str


Job = Probe | Fuzz | Shrink | Retest


@dataclass
class Result:
    """What a job did. A job that is stopped early still returns what it has."""

    build: BuildInfo | None = None
    unavailable: str | None = None  # the backend cannot run: the cause, and what to install
    verdicts: Counter[Outcome] = field(default_factory=Counter)  # of drawn programs
    operators: int = 0  # calls that ran on the backend and were compared
    coverage: Coverage = field(default_factory=dict)  # to be added to what is stored
    suspects: list[Suspect] = field(default_factory=list)
    recurred: Counter[int] = field(default_factory=Counter)  # known failures met again, by id
    finding: Finding | None = None
    unfinished: Suspect | None = None
    verdict: Verdict | None = None  # of a retest
    faults: list[str] = field(default_factory=list)  # our own, as tracebacks
    seconds: float = 0.0
    backend_seconds: float = 0.0  # of which inside the backend
