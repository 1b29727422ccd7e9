"""What a worker hands back of a failure, for the service to store. This imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from fuzzer.priority import Priority
from fuzzer.verdict import Verdict


class ScriptStatus(StrEnum):
    """What happened when a failure's standalone script was run."""

    VERIFIED = "verified"
    DID_NOT_FAIL = "did not fail"  # so the failure does not reproduce alone
    NOT_RUN = "not run"  # A retest writes and runs it anew.


@dataclass(frozen=True)
class Scripts:
    """A failure's reproducers, and what running them has shown."""

    script: str  # standalone
    script_status: ScriptStatus = ScriptStatus.NOT_RUN
    short: str | None = None
    output: str = ""  # what the backend printed under the short one, such as its warnings
    system: str = ""  # the output of PyTorch's `collect_env`, if its tracker takes the report
    rate: float = 1  # of the failure, which is measured again if a script passes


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
    weight: int = 1  # orders the failures of one priority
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
    weight: int = 1
