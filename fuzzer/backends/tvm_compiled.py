"""What `tvm-fx` and `tvm-export` share: the weights setting, the stages and the refusals."""

import os

from fuzzer.backend import Backend, Run, UnavailableError
from fuzzer.backends.tvm_refusals import refuses
from strategies.errors import unknown_name

WEIGHTS = ("embedded", "parameters")


def require_tvm() -> None:
    os.environ["TVM_NUM_THREADS"] = "1"  # also starts no pool, which leaves the process forkable
    try:
        import tvm.relax.frontend.torch  # noqa: F401
    except ImportError as error:
        raise UnavailableError(f"{error}. Install it: pip install 'torchdissent[tvm]'") from error


def compiled(importer: str, run: Run, run_dynamic: Run, weights: str) -> Backend:
    if weights not in WEIGHTS:
        raise unknown_name("weights", weights, WEIGHTS, "Choose embedded or parameters.")
    require_tvm()
    default = weights == "embedded"
    return Backend(
        name=f"tvm-{importer}" if default else f"tvm-{importer},weights={weights}",
        run=run,
        run_dynamic=run_dynamic,
        settings={} if default else {"weights": weights},
        refuses=refuses,
        forks=True,
    )
