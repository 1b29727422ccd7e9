"""What is known of a backend without importing torch or the backend's libraries."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from fuzzer.backends.base import Backend, Option
from fuzzer.backends.spec import Value

THREADS = Option("threads", (1, 4))


@dataclass(frozen=True)
class Setting:
    """What `-b NAME,setting=value` accepts."""

    name: str  # if it ends in a dot, any name that starts with it
    values: tuple[Value, ...] = ()  # the default first
    # For a setting with more values than can be listed: returns the canonical spelling of a value,
    # or raises InputError.
    read: Callable[[Value], Value] | None = None


@dataclass(frozen=True)
class Manifest:
    # `configure(**settings)` returns the backend, with its traits and stages. It is given the
    # settings and drawn options that differ from their defaults. It is quick and imports nothing.
    configure: Callable[..., Backend]
    # The modules that it needs beside torch, each with the package that holds it. The first gives
    # the backend's version.
    packages: Mapping[str, str] = field(default_factory=dict)
    # The dotted names that it calls, and that some releases of torch do not have.
    needs: tuple[str, ...] = ()
    # Those that a campaign may draw. Each can be pinned with `-b` too.
    options: tuple[Option, ...] = ()
    # Those that only `-b` sets. One with the name of an option widens what can be pinned.
    settings: tuple[Setting, ...] = ()
    # Environment variables to set before its libraries are imported. In a value, `{threads}` stands
    # for the number of threads to compute with.
    environment: Mapping[str, str] = field(default_factory=dict)
    # The prefixes of the user's environment variables that change what it does.
    variables: tuple[str, ...] = ()
    # The function by which its maintainers know it, for the title of a bug report. One that starts
    # with `torch.` is reported in the form that PyTorch's tracker asks for.
    entry_point: str = ""
    # The variables that stop its libraries from sending usage reports when they are imported.
    telemetry_off: Mapping[str, str] = field(default_factory=dict)
