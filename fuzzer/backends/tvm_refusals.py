"""Which exceptions are a clean "no" from TVM or from the tracer in front of it."""

import re
from pathlib import PurePath
from traceback import FrameSummary, extract_tb

# Whatever is raised below these, PyTorch raised it before TVM saw a graph.
CAPTURES = {
    ("_symbolic_trace.py", "symbolic_trace"),
    ("__init__.py", "export"),
    ("exported_program.py", "run_decompositions"),
}

# How TVM words a limit that it knows of.
DECLINES = re.compile(
    r"unsupported|not (yet )?(supported|handled|implemented|accepted)|(only|not) supports?\b", re.I
)

# The importers' limits that are worded otherwise or not at all, by the converter that raises.
LIMITS = {
    (AssertionError, "_interpolate"),  # antialias, recompute_scale_factor
    (ValueError, "_scaled_dot_product_attention"),  # ranks other than 2 and 4
}


def refuses(error: BaseException) -> bool:
    frames = extract_tb(error.__traceback__)
    if isinstance(error, NotImplementedError) or any(map(_is_capture, frames)):
        return True
    if not frames or "tvm" not in PurePath(frames[-1].filename).parts:
        return False
    return (type(error), frames[-1].name) in LIMITS or DECLINES.search(str(error)) is not None


def _is_capture(frame: FrameSummary) -> bool:
    path = PurePath(frame.filename)
    return "torch" in path.parts and (path.name, frame.name) in CAPTURES
