"""Tells the exceptions with which a backend declines a program from those that are bugs."""

import re
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Refusal:
    """An exception's type, with the place that raises it or, for native code, its message."""

    type: str  # the name of its class, or of a base
    site: str = ""  # searched in the "path:function" of each frame that it has passed through
    text: str = ""  # searched in the message

    def matches(self, error: BaseException) -> bool:
        frames = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
        sites = "\n".join(f"{Path(code.co_filename).as_posix()}:{code.co_name}" for code in frames)
        return bool(
            any(base.__name__ == self.type for base in type(error).__mro__)
            and re.search(self.site, sites)
            and re.search(self.text, str(error))
        )


@dataclass(frozen=True)
class Refusals:
    """A backend's `refuses`: whether an error, or one that it wraps, is a listed refusal."""

    listed: tuple[Refusal, ...]

    def __call__(self, error: BaseException) -> bool:
        return any(refusal.matches(cause) for cause in causes(error) for refusal in self.listed)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        # Dynamo and Inductor hold what they wrap in an attribute.
        error = error.__cause__ or getattr(error, "inner_exception", None)


# The refusals of graph capture with fake tensors: Dynamo, torch.export and the ONNX exporter.
CAPTURE = (
    # An exception that Dynamo "observes" in the model is a bug, since eager raised none.
    Refusal("Unsupported", text="^(?!Observed exception)"),
    Refusal("UserError"),
    Refusal("NotImplementedError", text="^torch.compile compiled nothing"),
    Refusal("GuardOnDataDependentSymNode"),
    Refusal("RuntimeError", text="GuardOnDataDependentSymNode: "),  # as native code passes it on
    Refusal("ConstraintViolationError"),
    Refusal("DataDependentOutputException"),
    Refusal("DynamicOutputShapeException"),
    Refusal("UnsupportedOperatorException"),
    Refusal("UnsupportedFakeTensorException"),
    Refusal("RuntimeError", text="Mismatched Tensor types in NNPack"),  # it has no fake kernel
    # AOTAutograd declines some writes: to inputs that alias or need a gradient, and through views
    # that could overlap.
    Refusal(
        "Exception",
        "torch/_functorch/",
        "does not yet handle|currently (banned|not supported)|is banned ",
    ),
)
