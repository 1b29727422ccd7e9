"""What a backend is: a function that compiles a model, and what the oracle must know about it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal

from fuzzer.backends.spec import Value
from fuzzer.verdict import Frame
from strategies.features import Feature, Features

Inputs = list[Any]
Compiled = Callable[[Inputs], Any]
"""Runs a compiled model on one set of inputs, and returns its outputs.

A backend that moves the inputs puts the moved tensors into the list, where writes and gradients
are then looked for. If the function has an attribute `remark`, that is shown with the verdict.
"""
Compile = Callable[..., Compiled]
"""`compile_model(model, examples, **settings)`, where `examples` is a list of sets of inputs.

Sizes in which the examples differ are symbolic. Scripts print this function as it stands, with the
imports, constants and functions of this package that it names.
"""

Speedup = Callable[[], AbstractContextManager[object]]


class UnavailableError(Exception):
    """The backend cannot run here. The message gives the cause and what to install."""


class KilledError(UnavailableError):
    """The sandbox was sent a signal while it started, which need not be the backend's fault."""


@dataclass(frozen=True)
class Traits:
    """What a backend must preserve beyond the values of the outputs, and what it offers."""

    writes_back: bool = False  # must preserve writes to inputs and buffers
    keeps_structure: bool = False  # must return tuples and Python numbers, not just flat tensors
    keeps_aliasing: bool = False  # must preserve which outputs and inputs share memory
    trains: bool = False  # must give gradients
    # The wider forms of program that it must get right. Blocks hold only plain operators.
    features: Features = frozenset({Feature.BLOCKS})
    is_eager: bool = False  # runs one ATen operator at a time, as a device does
    formats: tuple[int, ...] = ()  # storage formats that an input can be cast to
    # Documented limits: by the dtype whose wrong results they explain, the reason in words.
    limits: Mapping[str, str] = field(default_factory=dict)
    dynamic: bool = False  # takes several examples, and compiles them with symbolic sizes
    reusable: bool = True  # what it has compiled can be called with other values


@dataclass(frozen=True)
class Option:
    """A setting that a campaign may draw for a run."""

    name: str
    values: tuple[Value, ...]  # the default first
    cost: float = 1  # roughly, of a run with another value, where one with the default costs 1
    # Whether the first run with another value builds something slow that later runs reuse.
    needs_set_up: bool = False
    # The dotted names without which there is no choice. On a build that lacks one, the option is
    # not drawn, and takes the value `fallback`, or else its default.
    needs: tuple[str, ...] = ()
    fallback: Value | None = None


@dataclass(frozen=True)
class Stage:
    """One step of a backend's pipeline. A failure is blamed on the first stage that is wrong."""

    name: str
    # The Python code of this stage, as prefixes of paths from the top of a package. A failure's
    # location is looked for in these files.
    sources: tuple[str, ...] = ()
    # Compiles only as far as this stage. The last stage has none: it is the backend.
    compile: Compile | None = None
    # Whether this is PyTorch's own stage, which every backend that has one of this name shares.
    is_shared: bool = False
    # Whether stopping after it is so much quicker that a campaign spends some of its time there.
    is_quick: bool = False
    # If the stage is a series of optional rewrites, this gives a context for a run. It lists those
    # that changed the graph, and skips the one that it is given.
    watch_rewrites: Callable[[Frame | None], AbstractContextManager[list[Frame]]] | None = None
    is_broken: bool = False  # Whether it fails its canary on this build, and so is never run.
    needs: tuple[str, ...] = ()  # dotted names; a build that lacks one does not have this stage


@dataclass(frozen=True)
class Template:
    """The backend's documented calls, as its users write them, for short reproducers.

    `calls` is a format string of imports and statements, of which the last is the expression for
    the outputs. `{args}`, `{list}` and `{tuple}` stand for the inputs, and `{list:t.shape}` for an
    expression on each input `t`. `{settings}` stands for the backend's settings, as keywords after
    a comma. The calls may leave out what `compile` does for awkward inputs.
    """

    calls: str
    dynamic_calls: str | None = None  # the same, for a model that is run on `input_sets`
    # Whether it returns what the model does, a flat sequence of outputs, or something unknown.
    returns: Literal["nested", "flat", "unknown"] = "nested"
    to_torch: str = "{}"  # the format of an expression that makes a torch tensor of one output


@dataclass(frozen=True)
class Backend:
    """A backend with one choice of settings and options."""

    compile: Compile
    settings: Mapping[str, Any] = field(default_factory=dict)  # keywords of `compile`
    traits: Traits = field(default_factory=Traits)
    stages: tuple[Stage, ...] = ()  # in order
    name: str = ""  # canonical, with its settings; the registry fills it in
    options: tuple[Option, ...] = ()  # those that apply with these settings, if not the manifest's
    threads: int | None = None  # torch's thread count during a run, if an option sets it
    # `lowered(model, inputs)` names the translator's own operators that a model becomes.
    lowered: Callable[..., Iterable[str]] | None = None
    refuses: Callable[[BaseException], bool] = lambda error: isinstance(error, NotImplementedError)
    speedups: tuple[Speedup, ...] = ()  # for the search only
    # `start()` runs once in a process, which may fork afterwards. It imports and registers what
    # runs need, and returns the modules under test that the manifest cannot name.
    start: Callable[[], tuple[str, ...]] = tuple
    # `probe()` checks that the hardware and tools are there, and returns facts about them. It may
    # open a device, so it never runs in a process that will fork.
    probe: Callable[[], Mapping[str, str]] = dict
    # Whether a process that has run it may fork. Thread pools and device contexts forbid that.
    forks: bool = False
    # Whether it runs Dynamo, which opens a context on any accelerator that it finds.
    uses_dynamo: bool = False
    # Whether it is given a user's model as it is written. Otherwise nested inputs and structured
    # outputs are flattened for it, unless it uses Dynamo.
    takes_any_model: bool = False
    is_reference: bool = False  # whether it is our own run in eager, where nothing may be compiled
    # Whether a process may go on after it has raised. A device may be left in a broken state.
    survives_errors: bool = True
    # The modules under test, by import name. They give its version and its build's fingerprint.
    modules: tuple[str, ...] = ()
    template: Template | None = None
    # If it runs code of ours after the translator's, the backend that its failures are filed under.
    stands_in_for: str | None = None


def importing(module: str) -> Callable[[], tuple[str, ...]]:
    """Return the `start` of a backend that only has to import a module."""

    def start() -> tuple[str, ...]:
        import_module(module)
        return ()

    return start


def uncompiled(run: Callable[..., Any]) -> Compile:
    """Return the `compile` of a backend that has only `run(model, inputs, **settings)`."""
    return lambda model, _, **settings: lambda inputs: run(model, inputs, **settings)
