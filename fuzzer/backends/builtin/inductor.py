"""`torch.compile` with Inductor, on the CPU or on a device."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from fuzzer.backends import device as devices
from fuzzer.backends import dynamo, speedups
from fuzzer.backends.base import Backend, Compiled, Inputs, Option, Stage, UnavailableError
from fuzzer.backends.device import full_precision, on_device
from fuzzer.backends.dynamo import compile_model, compiling
from fuzzer.backends.manifest import THREADS, Manifest, Setting
from fuzzer.backends.refusals import CAPTURE, Refusal, Refusals
from fuzzer.backends.spec import Value, positive_integer
from strategies.errors import InputError
from strategies.features import ALL_FEATURES, Feature

if TYPE_CHECKING:
    from torch import nn

REFUSALS = (*CAPTURE, Refusal("MissingOperatorWithoutDecomp"))
VARIABLES = (*dynamo.VARIABLES, "TRITON_", "CXX", "INDUCTOR_")

# The names of options in `torch._inductor.config`, where they differ from ours.
CONFIG_NAMES = {"simdlen": "cpp.simdlen", "cudagraphs": "triton.cudagraphs"}


def in_config(name: str) -> tuple[str]:
    """Return the needs of an option that sets an entry of `torch._inductor.config`."""
    return (f"torch._inductor.config.{CONFIG_NAMES.get(name, name)}",)


FREEZING = Option("freezing", (False, True), needs=in_config("freezing"))
OPTIONS = (
    dynamo.DYNAMIC,
    FREEZING,
    Option("max_autotune", (False, True), cost=3, needs=in_config("max_autotune")),
    Option("cpp_wrapper", (False, True), cost=4, needs_set_up=True, needs=in_config("cpp_wrapper")),
)
CPU_OPTIONS = (
    THREADS,
    # The width of a vector in bits. A width of 1 gives scalar code.
    Option("simdlen", ("native", 256, 1), needs_set_up=True, needs=in_config("simdlen")),
    Option("warm_cache", (False, True), cost=3),
)
CUDA_OPTIONS = (Option("cudagraphs", (False, True), cost=2, needs=in_config("cudagraphs")),)
ANY_OPTION = Setting("options.", read=lambda value: value)  # of `torch._inductor.config`
# Each device has its own rules for autocast, and its own rounding in Fourier transforms.
CPU_FEATURES = frozenset({Feature.AUTOCAST, Feature.COMPLEX})
MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def compile_cached(model: nn.Module, examples: list[Inputs], **settings: Any) -> Compiled:
    """Compile a copy of the model first, so that the second compile is served from the caches."""
    first = compile_model(deepcopy(model), examples, **settings)
    for inputs in copied(examples):
        first(inputs)
    return compile_model(model, examples, **settings)


def copied(inputs: list[Any]) -> Any:
    from torch.utils._pytree import tree_leaves

    # `deepcopy` keeps strides and aliases, but takes only the leaves of an autograd graph.
    inner = [x for x in tree_leaves(inputs) if getattr(x, "grad_fn", None)]
    return deepcopy(inputs, {id(x): x.detach().requires_grad_().clone() for x in inner})


def compile_on(model: nn.Module, examples: list[Inputs], device: str, **settings: Any) -> Compiled:
    full_precision(device)
    return on_device(model, compile_model(model, examples, **settings), device)


def configure(
    device: str = "cpu", threads: int | None = None, warm_cache: bool = False, **rest: Any
) -> Backend:
    settings = compile_settings(**rest)
    backend = Backend(
        compiling(compile_cached if warm_cache else compile_model),
        settings,
        dynamo.TRAITS,
        stages=(*dynamo.stages(**settings), dynamo.INDUCTOR),
        options=OPTIONS + CPU_OPTIONS,
        threads=threads,
        refuses=Refusals(REFUSALS),
        speedups=() if warm_cache else speedups.INDUCTOR_CPU,
        start=dynamo.start,
        probe=lambda: probe(settings) | {"c++": cpp_compiler()},
        forks=True,
        uses_dynamo=True,
        template=None if warm_cache else dynamo.template(settings, caches_graphs=True),
    )
    if device == "cpu":
        return backend
    if warm_cache:
        raise InputError("warm_cache is an option for the CPU only.")
    kind = devices.kind_of(device)
    return replace(
        backend,
        compile=compiling(compile_on),
        settings={"device": device, **settings},
        traits=replace(
            dynamo.TRAITS, limits=devices.LIMITS.get(kind, {}), features=ALL_FEATURES - CPU_FEATURES
        ),
        # A kernel that is wrong in eager mode on the device is not the compiler's fault.
        stages=(
            Stage("device", compile=partial(devices.compile_precisely, device=device)),
            *dynamo.stages(compile_on, device=device, **settings),
            dynamo.INDUCTOR,
        ),
        options=OPTIONS + CUDA_OPTIONS if kind == "cuda" else OPTIONS,
        refuses=Refusals(REFUSALS + devices.LACKS),
        speedups=speedups.INDUCTOR,
        start=lambda: ("torch", *devices.start(device), "triton"),
        probe=lambda: devices.probe(device) | probe(settings),
        forks=False,
        survives_errors=False,
        template=None,
    )


def compile_settings(dynamic: bool = False, mode: str = "", **rest: Value) -> dict[str, Any]:
    """Return the keywords of `torch.compile` for our settings and options."""
    options = {CONFIG_NAMES.get(key, key.removeprefix("options.")): rest[key] for key in rest}
    if mode and options:  # torch.compile takes only one of the two
        from torch._inductor import list_mode_options

        mode, options = "", list_mode_options(mode) | options
    settings = {"dynamic": dynamic, "mode": mode, "options": options}
    return {name: value for name, value in settings.items() if value}


def probe(settings: dict[str, Any]) -> dict[str, str]:
    import torch

    try:
        torch.compile(lambda: None, **{k: v for k, v in settings.items() if k != "device"})
    except RuntimeError as error:
        cause = str(error).partition(", known options are")[0]
        raise InputError(f"torch.compile rejects the settings: {cause}.") from error
    if (width := settings.get("options", {}).get("cpp.simdlen", 1)) != 1:
        from torch._inductor.cpu_vec_isa import valid_vec_isa_list

        if width not in (isa.bit_width() for isa in valid_vec_isa_list()):
            raise UnavailableError(f"This CPU has no vectors of {width} bits, so none would run.")
    return dynamo.probe()


def cpp_compiler() -> str:
    """Return the name and version of the C++ compiler that Inductor will call."""
    from torch._inductor import cpp_builder

    try:
        compiler = cpp_builder.get_cpp_compiler()
    except RuntimeError as error:
        raise UnavailableError("Inductor needs a C++ compiler: install g++, or set CXX.") from error
    about = cpp_builder.get_compiler_version_info(compiler).split("_")
    return next((line.strip() for line in about if " version " in line), compiler)


MANIFEST = Manifest(
    configure,
    options=OPTIONS + CPU_OPTIONS + CUDA_OPTIONS,
    settings=(
        Setting("device", ("cpu",), devices.read),
        Setting("threads", (1,), positive_integer),
        Setting("simdlen", ("native",), positive_integer),
        Setting("mode", MODES),
        ANY_OPTION,
    ),
    variables=(*VARIABLES, *devices.VARIABLES),
    entry_point="torch.compile",
)
