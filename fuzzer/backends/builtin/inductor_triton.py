"""Inductor's code generator for GPUs, whose Triton kernels are interpreted on the CPU."""

from typing import Any

from fuzzer.backends import dynamo, speedups
from fuzzer.backends.base import Backend, Option, Template, UnavailableError
from fuzzer.backends.builtin import inductor
from fuzzer.backends.builtin.inductor import in_config
from fuzzer.backends.manifest import Manifest
from fuzzer.backends.refusals import Refusal, Refusals
from fuzzer.backends.triton.kernels import compile_interpreted

REFUSALS = (*inductor.REFUSALS, Refusal("NotImplementedError", text="^Triton's interpreter"))
OPTIONS = (
    dynamo.DYNAMIC,
    # A GPU gets reductions with a loop for long rows, which drawn programs seldom have.
    Option("persistent_reductions", (True, False), needs=in_config("triton.persistent_reductions")),
    Option("prefer_nd_tiling", (False, True), needs=in_config("triton.prefer_nd_tiling")),
    # Inductor ignores this one if Triton has no block pointers, which it tells by `tl.advance`.
    Option(
        "use_block_ptr",
        (False, True),
        needs=(*in_config("triton.use_block_ptr"), "triton.language.advance"),
    ),
)


# A failure of an earlier stage shows without the interpreter, whose set-up is long.
CALLS = 'torch.compile(model, fullgraph=True, backend="aot_eager_decomp_partition"%s)({args})'


def configure(dynamic: bool = False, **rest: Any) -> Backend:
    shared: dict[str, Any] = {"dynamic": True} if dynamic else {}
    options = {
        name.removeprefix("options.") if "." in name else f"triton.{name}": value
        for name, value in rest.items()
    }
    settings = {**shared, "options": {"cpu_backend": "triton", **options}}
    return Backend(
        dynamo.compiling(compile_interpreted),
        settings,
        dynamo.TRAITS,
        stages=(*dynamo.stages(**settings), dynamo.INDUCTOR),
        refuses=Refusals(REFUSALS),
        speedups=speedups.INDUCTOR,
        start=dynamo.start,
        probe=lambda: inductor.probe(settings) | probe(),
        forks=True,
        uses_dynamo=True,
        template=Template(CALLS % (", dynamic=True" * dynamic)),
    )


def probe() -> dict[str, str]:
    from triton import knobs

    if knobs.runtime.interpret:
        raise UnavailableError("TRITON_INTERPRET is set, so Triton checks no kernel. Unset it.")
    return {"kernels": "interpreted on the CPU, not run on a GPU"}


MANIFEST = Manifest(
    configure,
    packages={"torch": "torch", "triton": "triton"},
    options=OPTIONS,
    settings=(inductor.ANY_OPTION,),
    variables=inductor.VARIABLES,
    entry_point="torch.compile",
)
