"""Finds the lines of a subject that a backend was handling when it raised.

An error spoils a whole pack, and this saves most of the runs that it takes to find the member at
fault. The answer is only a guess, and the packing checks it.
"""

import re
from collections.abc import Iterator
from traceback import walk_tb
from types import FrameType
from typing import Any

from fuzzer.sandbox.sites import causes, full_message


def lines_of(error: BaseException, filename: str) -> frozenset[int]:
    """Return what the deepest frame that knows of the subject says about its lines.

    Dynamo quotes the line, and a tracer raises within the subject's own frame. A later pass holds
    the FX node that it is converting, and most nodes record the source that they came from.
    """
    place = re.compile(rf'File "{re.escape(filename)}", line (\d+)')
    message = full_message(error)
    frames = [entry for each in causes(error) for entry in walk_tb(each.__traceback__)]
    if quoted := place.findall(str(error).partition("from user code:")[2]):
        return frozenset({int(quoted[0])})
    for frame, line in reversed(frames):
        if frame.f_code.co_filename == filename:
            return frozenset({line})
        stacks = (node.meta.get("stack_trace") or "" for node in _nodes(frame, message))
        if lines := frozenset(int(each) for stack in stacks for each in place.findall(stack)[:1]):
            return lines
    return frozenset()


def _nodes(frame: FrameType, message: str) -> Iterator[Any]:
    """Yield the nodes that a frame holds, and those of its graphs that the message names."""
    from torch.fx import Node
    from torch.fx.graph import _node_list

    for value in frame.f_locals.values():
        if type(value) is Node:
            yield value
        elif type(value) is _node_list:
            named = re.findall(r"[\w.]+", message)
            yield from (node for node in value if getattr(node.target, "__name__", "") in named)
