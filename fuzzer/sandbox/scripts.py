"""Runs a reproducer in a sandbox, which spares it the seconds that a cold start takes."""

import gc
import os
import runpy
import sys
import tempfile
import traceback
from dataclasses import dataclass
from pathlib import Path

from fuzzer.sandbox.variables import heap_check


@dataclass(frozen=True)
class Ending:
    """How a script ended."""

    status: int | None = None  # what Python would exit with; None if the process died
    message: str = ""  # of the exception that ended it
    error: str = ""  # that exception's traceback
    death: str | None = None  # why the process died or exited, as in the site of a verdict
    output: str = ""  # the end of what it printed


def run(text: str, threads: int) -> Ending:
    """Run a script as `__main__`. The process is not fit for anything else afterwards."""
    import torch

    torch.set_num_threads(threads)
    # `assert_close` would import DTensor to look for one, which takes longer than most scripts.
    vars(torch.testing._comparison)["_HAS_DTENSOR"] = "torch.distributed.tensor" in sys.modules
    if check := heap_check().get("MALLOC_CHECK_"):
        os.environ["MALLOC_CHECK_"] = check  # tells the script that it need not start again
    path = Path(tempfile.mkdtemp(), "repro.py")
    path.write_text(text, encoding="utf-8")
    try:
        runpy.run_path(str(path), run_name="__main__")
    except SystemExit as request:
        code = request.code
        status = code if isinstance(code, int) else int(code is not None)
        ending = Ending(status, death=f"exit({status})")
    except Exception as error:
        error.__suppress_context__ = False  # Inductor hides the cause, which a verdict names.
        ending = Ending(1, str(error), traceback.format_exc())
    else:
        ending = Ending(0)
    gc.collect()  # a corrupted heap shows only when memory is freed
    return ending


def system() -> str:
    """Return what `python -m torch.utils.collect_env` prints. This may open a device."""
    from torch.utils.collect_env import get_pretty_env_info

    return str(get_pretty_env_info())
