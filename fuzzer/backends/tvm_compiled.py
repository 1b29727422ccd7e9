"""What `tvm-fx` and `tvm-export` share: the stages, the refusals and the Relax VM."""

import os
from functools import partial

import torch

from fuzzer.backend import Backend, Run
from fuzzer.backends.tvm_capture import compact, guarded
from fuzzer.backends.tvm_refusals import refuses
from fuzzer.relax.generator import translate
from fuzzer.relax.importers import to_relax


def compiled(importer: str, weights: str, run: Run, run_dynamic: Run) -> Backend:
    os.environ["TVM_NUM_THREADS"] = "1"  # no pool of threads, so the process can fork
    return Backend(
        name=f"tvm-{importer}",
        run=guarded(run, importer),
        run_dynamic=guarded(run_dynamic, importer, dynamic=True),
        settings={} if weights == "embedded" else {"weights": weights},
        stages={"importer": partial(run_imported, importer=importer, weights=weights)},
        last_stage="compiler",
        refuses=refuses,
        forks=True,
    )


def run_imported(
    model: torch.nn.Module, inputs: list[torch.Tensor], importer: str, weights: str
) -> object:
    """What the imported graph means, by our generator. NotImplementedError says "unknown"."""
    inputs = [compact(x) for x in inputs]
    generated = translate(to_relax(model, inputs, importer, weights)).build()
    try:
        return generated(*inputs)
    except IndexError:
        raise  # the graph itself reads out of bounds
    except Exception as error:
        raise NotImplementedError(f"torch cannot run the generated source: {error}") from error


def run_on_each(module: object, input_sets: list[list[torch.Tensor]]) -> list[object]:
    import tvm.relax.frontend

    module, params = tvm.relax.frontend.detach_params(module)
    main = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
    return [unpack(main(*map(compact, xs), *params.get("main", []))) for xs in input_sets]


def unpack(x: object) -> object:
    if hasattr(x, "__dlpack__"):
        return torch.from_dlpack(x)
    kind = torch.Size if isinstance(x, tuple) else tuple  # TVM's Shape is a tuple, its Array is not
    return kind(map(unpack, x)) if hasattr(x, "__iter__") else x
