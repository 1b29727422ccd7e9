"""The options that choose what a campaign draws, which `fuzz` and `compare` share."""

import math
from contextlib import closing
from enum import StrEnum
from functools import partial
from typing import Annotated

from typer import Option

from fuzzer.focus.reading import read_focus
from fuzzer.jobs import DEFAULT_MODES, Mode, Scope, Target
from fuzzer.sandbox.processes import Limits, Sandbox
from service.cli.models import read_likeness
from strategies.errors import InputError
from strategies.features import Feature, parse_features

Names = tuple[str, ...] | None


class OptionChoice(StrEnum):
    DRAWN = "drawn"
    DEFAULT = "default"


Ops = Annotated[
    list[str] | None, Option(metavar="A,B", help="Only these operators of `dissent ops`.")
]
Dtypes = Annotated[list[str] | None, Option(metavar="A,B", help="Only these dtypes.")]
Like = Annotated[
    list[str] | None,
    Option(metavar="SOURCE", help="Fuzz around MODEL.py, hf:NAME, a case, or a folder of them."),
]
Focus = Annotated[
    list[str] | None,
    Option(
        metavar="TARGET", help="Aim at FILE.py[:FUNCTION] of the backend, or a diff (- reads one)."
    ),
]
Modes = Annotated[
    list[Mode] | None,
    Option("--mode", case_sensitive=False, help="Only this mode. By default, all but invalid."),
]
FeatureNames = Annotated[
    list[str] | None,
    Option(
        "--features",
        metavar="A,B",
        help=f"Only these wider forms of program: {', '.join(Feature)}; or all, or none.",
    ),
]
Options = Annotated[
    OptionChoice, Option(case_sensitive=False, help="Whether to vary the backends' own options.")
]
AsShipped = Annotated[
    bool, Option("--as-shipped", help="Search without our speed-ups, which hide some bugs.")
]
Workers = Annotated[
    int | None,
    Option(min=1, metavar="N", help="By default, as many as there are cores and memory for."),
]
Seed = Annotated[int | None, Option(min=0, max=2**63 - 1, metavar="N", help="Random by default.")]


def scope_of(
    ops: list[str] | None,
    dtypes: list[str] | None,
    like: list[str] | None,
    focus: list[str] | None,
    modes: list[Mode] | None,
    features: list[str] | None,
    options: OptionChoice,
    limits: Target,
) -> Scope:
    """Check the options. A model is run within the `limits` of time and memory."""
    if like and (ops or dtypes):
        raise InputError(
            "--like takes its operators and dtypes from the model. Omit --ops and --dtypes."
        )
    chosen: tuple[Names, Names] = None, None
    if ops or dtypes:
        # Their names are looked up in a sandbox, to keep torch out of the daemon's memory.
        with closing(Sandbox(stop=lambda: False)) as sandbox:
            chosen = sandbox.call(partial(_canonical, ops, dtypes), Limits(math.inf, Target.memory))
    wanted = parse_features(",".join(features)) if features else None
    changes = tuple(change for text in dict.fromkeys(focus or ()) for change in read_focus(text))
    likeness = read_likeness(like, limits.timeout, limits.memory) if like else None
    return Scope(
        *((likeness.ops, likeness.dtypes) if likeness else chosen),
        modes=tuple(modes or DEFAULT_MODES),
        features=wanted,
        draws_options=options is OptionChoice.DRAWN,
        like=likeness,
        focus=changes,
    )


def _canonical(ops: list[str] | None, dtypes: list[str] | None) -> tuple[Names, Names]:
    from strategies.catalogue import selection  # which imports torch

    return selection.operators(ops) if ops else None, selection.dtypes(dtypes) if dtypes else None
