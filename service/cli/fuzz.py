"""`dissent fuzz`."""

import math
import secrets
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from fuzzer.identity.priority import Priority
from fuzzer.jobs import DEFAULT_MODES, Mode, Target
from service.cli.models import read_likeness
from service.cli.options import DEFAULT_DB, Db, Json, err, print_json
from service.cli.target import (
    Atol,
    BackendNames,
    ExpectKernel,
    Memory,
    Rtol,
    Timeout,
    parse_duration,
)
from service.cli.verdicts import CANNOT_JUDGE
from service.escaping import inert
from strategies.errors import InputError
from strategies.features import Feature, parse_features

if TYPE_CHECKING:
    from service.daemon.campaign import Campaign


class OptionChoice(StrEnum):
    DRAWN = "drawn"
    DEFAULT = "default"


Time = Annotated[
    float | None,
    Option("--time", parser=parse_duration, metavar="TIME", help="Stop after this long: 90s, 8h."),
]
Cases = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Stop after this many programs, and shrink what they found."),
]
Ops = Annotated[
    list[str] | None, Option(metavar="A,B", help="Only these operators of `dissent ops`.")
]
Dtypes = Annotated[list[str] | None, Option(metavar="A,B", help="Only these dtypes.")]
Like = Annotated[
    str | None,
    Option(metavar="MODEL.py|hf:NAME", help="Fuzz around the calls, dtypes and shapes of a model."),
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
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run the jobs on this Dask scheduler's workers.")
]
Serve = Annotated[bool, Option("--serve", help="Serve the API and the page meanwhile.")]
FailOnNew = Annotated[
    bool, Option("--fail-on-new", help="Exit with 1 if a failure is new or has regressed.")
]
MinPriority = Annotated[
    Priority | None,
    Option(case_sensitive=False, help="With --fail-on-new, let failures below this priority pass."),
]


def fuzz(
    backends: BackendNames = None,
    seconds: Time = None,
    cases: Cases = None,
    ops: Ops = None,
    dtypes: Dtypes = None,
    like: Like = None,
    modes: Modes = None,
    features: FeatureNames = None,
    options: Options = OptionChoice.DRAWN,
    as_shipped: AsShipped = False,
    workers: Workers = None,
    seed: Seed = None,
    timeout: Timeout = Target.timeout,
    memory: Memory = Target.memory,
    rtol: Rtol = None,
    atol: Atol = None,
    expect_kernel: ExpectKernel = None,
    cluster: Cluster = None,
    serve: Serve = False,
    host: Annotated[str, Option(help="The address for --serve.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port for --serve.")] = 8000,
    fail_on_new: FailOnNew = False,
    min_priority: MinPriority = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Find, shrink and store failures, until a limit or a signal.

    By default it fuzzes the installed main translators and any accelerator.
    """
    started = time.monotonic()
    if min_priority and not fail_on_new:
        raise InputError("--min-priority says which failures fail the job. Add --fail-on-new.")
    if like is not None and (ops or dtypes):
        raise InputError(
            "--like takes its operators and dtypes from the model. Omit --ops and --dtypes."
        )
    from fuzzer.backends import registry
    from service.cli import progress
    from service.cli.db_option import db_option
    from service.daemon.campaign import Campaign
    from service.daemon.plan import Plan
    from service.daemon.pool import open_pool
    from service.daemon.selection import select
    from service.store.database import connect

    names = list(dict.fromkeys(map(registry.canonical, backends or [])))
    chosen = select(*(",".join(each) if each else None for each in (ops, dtypes)))
    wanted = parse_features(",".join(features)) if features else None
    with ExitStack() as stack:
        stack.enter_context(progress.logged())
        pool = stack.enter_context(open_pool(cluster, workers))
        engine = connect(db)
        likeness = None if like is None else read_likeness(like, timeout, memory)
        if likeness:
            chosen, started = (likeness.ops, likeness.dtypes), time.monotonic()
        if serve:
            from service.web.server import serving

            err.print(f"Serving at {stack.enter_context(serving(engine, host, port))}")
        plan = Plan(
            tuple(
                Target(name, timeout, memory, rtol, atol, expect_kernel)
                for name in names or pool.defaults()
            ),
            secrets.randbits(32) if seed is None else seed,
            seconds or math.inf,
            cases,
            *chosen,
            modes=tuple(modes or DEFAULT_MODES),
            draws_options=options is OptionChoice.DRAWN,
            as_shipped=as_shipped,
            like=likeness,
            features=wanted,
            named=bool(names),
            started=started,
        )
        campaign = Campaign(plan, engine, pool.recruit)
        err.print(inert(f"Fuzzing {', '.join(campaign.backends)} with seed {plan.seed}."))
        stack.enter_context(_on_signals(campaign.interrupt))
        with progress.watching(campaign) as tick:
            campaign.run(tick)
    if as_json:
        print_json(progress.summary_json(campaign))
    elif campaign.progress.total.cases or campaign.progress.new:
        progress.print_summary(campaign, db_option(db, engine))
    raise Exit(_conclude(campaign, fail_on_new, min_priority or Priority.LOW))


def _conclude(campaign: "Campaign", fail_on_new: bool, min_priority: Priority) -> int:
    """Print what went wrong, if anything did, and return the exit status."""
    progress = campaign.progress
    for lane in campaign.scheduler.lanes:
        if lane.unavailable:
            err.print(inert(f"{lane.target.backend} cannot run: {lane.unavailable}"))
    if campaign.halt or not progress.total.compared:
        err.print(inert(f"error: {campaign.halt or _why_nothing_was_compared(campaign)}"))
        return CANNOT_JUDGE
    news = [each for each in progress.new + progress.regressed if each.status != "ignored"]
    return int(fail_on_new and any(each.priority >= min_priority.rank for each in news))


def _why_nothing_was_compared(campaign: "Campaign") -> str:
    if campaign.progress.total.cases:
        return "Nothing was compared: every program was unsupported or undefined."
    if all(lane.unavailable for lane in campaign.scheduler.lanes):
        return "Nothing was compared, as no backend can run."
    return "Nothing was compared: the campaign ended before a backend had run a program."


@contextmanager
def _on_signals(stop: Callable[[], None]) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, lambda *_: stop()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
