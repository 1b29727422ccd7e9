"""The judgement of one run of a case. Plain data, and free of torch."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal


class Outcome(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    UNSUPPORTED = "unsupported"  # the backend declined cleanly
    UNDEFINED = "undefined"  # nothing is wrong, but the result could not be judged


class Kind(StrEnum):
    VALUE = "value"
    NONFINITE = "nonfinite"  # only NaN or Inf handling differs
    DTYPE = "dtype"
    SHAPE = "shape"
    STRUCTURE = "structure"
    MUTATION = "mutation"  # only inputs or buffers differ
    ALIAS = "alias"  # an output shares memory that it must not, or the reverse
    UNCHECKED = "unchecked"  # a call that eager rejects returns a result
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"

    @property
    def is_wrong_result(self) -> bool:
        return self not in (Kind.ERROR, Kind.CRASH, Kind.TIMEOUT)


@dataclass(frozen=True)
class Place:
    """Where one result of a run is found."""

    role: Literal["output", "input", "buffer", "gradient"]
    # A position among the flattened outputs or the inputs, or a buffer's or parameter's name.
    key: int | str
    # With dynamic shapes, which of the runs.
    run: int = 0


@dataclass(frozen=True)
class Element:
    """One compared element. The numbers are text, so NaN and 64-bit integers survive JSON."""

    index: tuple[int, ...]
    expected: str
    actual: str
    allowed: str  # the allowed error; "inf" where the result is undefined
    wrong: bool


@dataclass(frozen=True)
class Difference:
    """One wrong result."""

    place: Place
    kind: Kind
    summary: str  # one line: which result, how many elements, and the worst of them
    expected_type: str  # as in "float32[2, 3]"
    actual_type: str
    elements: tuple[Element, ...] = ()  # the few worst, the very worst first
    # Whether every wrong element comes from the handling of NaN or Inf, from a less accurate
    # formula, or from an exact tie that was not resolved to the documented first index.
    minor: bool = False
    partner: Place | None = None  # what it shares memory with, or should, if that is what is wrong


@dataclass(frozen=True)
class OutputSummary:
    """How much of one output was compared, and how far it was from eager's."""

    name: str  # its key or field, as in "logits", or else its position, as in "output 0"
    elements: int
    compared: int  # the others are undefined, or have a type that leaves nothing to compare
    # Over the compared elements. None if there are none, or if the error is not finite.
    max_abs_error: float | None
    max_rel_error: float | None  # leaves out the elements that are zero in eager
    unjudged: str | None = None  # why a pass would say nothing about this output


@dataclass(frozen=True)
class Frame:
    """A line of the backend's Python or native code."""

    file: str  # from the top of its package
    line: int  # 0 if it is unknown
    function: str  # empty if it is unknown

    def __str__(self) -> str:
        return f"{self.file}:{self.line} {self.function}".rstrip()


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    kind: Kind | None = None
    explanation: str = ""  # one line
    differences: tuple[Difference, ...] = ()
    # What tells two errors or crashes apart: the raising frame, or the signal.
    site: str = ""
    # The traceback, and the end of the backend's output.
    log: str = ""
    outputs: tuple[OutputSummary, ...] = ()  # empty unless results were compared
    frames: tuple[Frame, ...] = ()  # where it raised or crashed, the deepest first
    remark: str = ""  # what the backend says of how it ran the model

    @property
    def is_wrong_result(self) -> bool:
        return self.kind is not None and self.kind.is_wrong_result

    @property
    def minor(self) -> bool:
        """Whether it has differences, and all of them are minor."""
        return bool(self.differences) and all(each.minor for each in self.differences)

    @property
    def unjudged(self) -> tuple[OutputSummary, ...]:
        """The outputs that could not be judged."""
        return tuple(output for output in self.outputs if output.unjudged)
