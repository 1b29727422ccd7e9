"""What a worker asks of a sandbox, and what it gets back. This module imports no torch."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fuzzer.backends.base import Option, Stage, Traits
from fuzzer.backends.spec import Value
from fuzzer.jobs import BuildInfo, Target
from fuzzer.reach import Reach
from fuzzer.subject import Subject, ValueSet
from fuzzer.tracing import Execution
from fuzzer.verdict import Frame, Verdict

if TYPE_CHECKING:
    from fuzzer.observation.observe import Observation

Options = tuple[tuple[str, Value], ...]


@dataclass(frozen=True)
class Pipeline:
    """The parts of a backend that depend on its options."""

    stages: tuple[Stage, ...]  # without their functions, which stay in the sandbox
    speedups: tuple[str, ...]


@dataclass(frozen=True)
class Description:
    build: BuildInfo
    traits: Traits
    pipeline: Pipeline  # with the default options
    options: tuple[Option, ...]
    survives_errors: bool
    lowers: bool
    forks: bool  # the host may run the backend, on this machine
    search_path: tuple[str, ...]  # `sys.path`, once the backend is loaded


@dataclass(frozen=True)
class Watch:
    """What to record of a run, beside its results."""

    kernels: bool = False
    sources: tuple[str, ...] = ()  # the files whose Python code is traced
    probed: tuple[str, ...] = ()  # the files in which the lines that run are noted
    rewrites: bool = False  # those of the stage that change the graph
    skipped_rewrite: Frame | None = None
    native_stack: bool = False  # of a crash, which takes a debugger


@dataclass(frozen=True)
class Seen:
    """What was recorded of a run."""

    kernels: tuple[str, ...] = ()
    execution: Execution = field(default_factory=dict)
    rewrites: tuple[Frame, ...] = ()
    culprits: frozenset[int] = frozenset()  # the subject's lines that an error seems to come from
    reach: Reach = field(default_factory=dict)


NOTHING = Watch()


@dataclass(frozen=True)
class Request:
    """One run of a subject on a backend."""

    target: Target
    subject: Subject
    speedups: tuple[str, ...] = ()  # the names of those to apply
    in_host: bool = False  # with one thread, since OpenMP's pool would not survive a fork
    stage: str | None = None  # stop after this stage
    watch: Watch = NOTHING
    value_sets: tuple[ValueSet, ...] = ()  # to call the compiled model with afterwards
    sealed: bool = False  # return the observation pickled, for a caller that has not imported torch


@dataclass(frozen=True)
class Attempt:
    """What one run gave: an observation, or a verdict if it gave nothing."""

    result: "Observation | bytes | Verdict"
    seconds: float  # inside the backend
    seen: Seen = field(default_factory=Seen)
