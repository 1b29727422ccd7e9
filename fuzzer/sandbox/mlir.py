"""Finds the pass in which an MLIR compiler failed, from what the compiler printed."""

import re

from fuzzer.sandbox.stacks import without_types
from fuzzer.verdict import Frame

# `--mlir-print-ir-after-failure` prints this for the failed pass, and then for those around it.
_FAILED = re.compile(r"IR Dump After (\S+) Failed")
# After a crash LLVM prints its stack. The innermost pass is the first that was run on an operation.
_CRASHED = re.compile(r"^ *#\d+ 0x\w+ (.+?)::runOnOperation\(\)(?: (\S+?):(\d+))?", re.MULTILINE)


def failed_pass(message: str) -> Frame | None:
    if failed := _FAILED.search(message):
        return Frame("mlir", 0, failed[1].rpartition("::")[2])
    if crashed := _CRASHED.search(message):
        file = (crashed[2] or "mlir").rpartition("/")[2]
        return Frame(file, int(crashed[3] or 0), without_types(crashed[1]).rpartition("::")[2])
    return None
