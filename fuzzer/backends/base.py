"""What a backend is: one self-contained function, and what the judge must know about it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

Run = Callable[..., Any]
"""`run(model, inputs, **settings) -> outputs`. Reproducers print it as it stands.

The imports, constants and functions of this package that it names are printed with it. A backend
that moves the inputs puts the moved tensors into the `inputs` list, where writes and gradients are
then looked for.
"""


class UnavailableError(Exception):
    """The backend cannot run here. The message gives the cause and what to install."""


@dataclass(frozen=True)
class Traits:
    """What a backend owes and offers. Plain data, sent from the sandbox to its worker."""

    writes_back: bool = False  # owes the writes to inputs and buffers
    keeps_structure: bool = False  # owes tuples and Python numbers, not just flat tensors
    keeps_aliasing: bool = False  # must preserve which outputs and inputs share memory
    trains: bool = False  # owes gradients
    is_eager: bool = False  # runs one ATen operator at a time, as a device does
    formats: tuple[int, ...] = ()  # storage formats that an input can be cast to
    # Documented limits: by the dtype whose wrong results they explain, the reason in words.
    limits: Mapping[str, str] = field(default_factory=dict)
    confirmed_on: str | None = None  # the backend that confirms its findings and takes the blame


@dataclass(frozen=True)
class Stage:
    """One step of a backend's pipeline. A failure is blamed on the first stage that is wrong."""

    name: str
    # The Python code of this stage, as prefixes of paths from the top of a package. A failure's
    # location is looked for in these files.
    sources: tuple[str, ...] = ()
    # `run(model, inputs)` stops after this stage. The last stage has none: it is the backend.
    run: Run | None = None
    # Whether this is PyTorch's own stage, which every backend that has one of this name shares.
    is_shared: bool = False


@dataclass(frozen=True)
class Backend:
    name: str  # canonical, with its settings
    run: Run
    settings: Mapping[str, Any] = field(default_factory=dict)  # keywords of `run`
    traits: Traits = field(default_factory=Traits)
    # `run_dynamic(model, input_sets, **settings) -> list of outputs` compiles once, with a
    # symbolic size wherever the sets differ.
    run_dynamic: Run | None = None
    stages: tuple[Stage, ...] = ()  # in order
    # `lowered(model, inputs)` names the translator's own operators that a model becomes.
    lowered: Callable[..., Iterable[str]] | None = None
    refuses: Callable[[BaseException], bool] = lambda error: isinstance(error, NotImplementedError)
    # Whether a process that has run it may fork; false with thread pools or a device context.
    forks: bool = False
    # Whether a process may go on after it has raised; false for a device.
    survives_errors: bool = True
    # The modules under test, by import name. They give its version and its build's fingerprint.
    modules: tuple[str, ...] = ()
