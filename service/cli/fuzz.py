"""`dissent fuzz`."""

import math
import secrets
import time
from contextlib import ExitStack
from typing import Annotated

from sqlalchemy import Engine
from sqlalchemy.orm import Session
from typer import Exit, Option

from fuzzer.backends import registry
from fuzzer.jobs import Target
from fuzzer.priority import Priority
from service.cli import drawing, progress
from service.cli.campaign import has_judged, run_campaign
from service.cli.focus import was_reached
from service.cli.options import DEFAULT_DB, Db, Json, counted, err, print_json
from service.cli.session import db_option
from service.cli.target import Atol, BackendNames, ExpectKernel, Memory, Rtol, Timeout, time_option
from service.cli.verdicts import CANNOT_JUDGE
from service.daemon.campaign import Campaign
from service.daemon.plan import Plan
from service.daemon.pool import open_pool
from service.daemon.webhook import Webhook
from service.store import suspects
from service.store.database import connect
from service.web.server import serving
from strategies.errors import InputError

Time = Annotated[float | None, time_option("Stop after this long: 90s, 8h.")]
Cases = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Stop after this many programs, and shrink what they found."),
]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run the jobs on this Dask scheduler's workers.")
]
Serve = Annotated[bool, Option("--serve", help="Serve the API and the page meanwhile.")]
FailOnNew = Annotated[
    bool, Option("--fail-on-new", help="Exit with 1 if a failure is new or has regressed.")
]
MinPriority = Annotated[
    Priority | None,
    Option(case_sensitive=False, help="The lowest priority for --fail-on-new and --notify."),
]
Notify = Annotated[
    str | None,
    Option(metavar="URL", envvar="DISSENT_NOTIFY", help="Post new failures to this chat webhook."),
]


def fuzz(
    backends: BackendNames = None,
    seconds: Time = None,
    cases: Cases = None,
    ops: drawing.Ops = None,
    dtypes: drawing.Dtypes = None,
    like: drawing.Like = None,
    focus: drawing.Focus = None,
    modes: drawing.Modes = None,
    features: drawing.FeatureNames = None,
    options: drawing.Options = drawing.OptionChoice.DRAWN,
    as_shipped: drawing.AsShipped = False,
    workers: drawing.Workers = None,
    seed: drawing.Seed = None,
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
    notify: Notify = None,
    min_priority: MinPriority = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Find, shrink and store failures, until a limit or a signal.

    By default it fuzzes the installed main translators and any accelerator.
    """
    started = time.monotonic()
    if min_priority and not (fail_on_new or notify):
        raise InputError("--min-priority says which failures count. Add --fail-on-new or --notify.")
    least = min_priority or Priority.LOW
    webhook = None if notify is None else Webhook(notify, least)
    names = list(dict.fromkeys(map(registry.canonical, backends or [])))
    if focus and not names:
        raise InputError("--focus is about one backend's code. Name it with -b.")
    scope = drawing.scope_of(
        ops, dtypes, like, focus, modes, features, options, Target("", timeout, memory)
    )
    with ExitStack() as stack:
        pool, engine = stack.enter_context(open_pool(cluster, workers)), connect(db)
        if serve:
            err.print(f"Serving at {stack.enter_context(serving(engine, host, port))}")
        limits = timeout, memory, rtol, atol, expect_kernel
        plan = Plan(
            tuple(Target(name, *limits) for name in names or pool.defaults()),
            secrets.randbits(32) if seed is None else seed,
            seconds or math.inf,
            cases,
            scope,
            as_shipped=as_shipped,
            named=bool(names),
            started=time.monotonic() if like else started,
        )
        campaign = run_campaign(plan, engine, pool, webhook)
    if as_json:
        print_json(progress.summary_json(campaign))
    elif campaign.progress.total.cases or campaign.progress.new:
        progress.print_summary(campaign, db_option(db))
    if not has_judged(campaign):
        raise Exit(CANNOT_JUDGE)
    is_reached = was_reached(campaign)
    status = _gate(campaign, engine, least) if fail_on_new else 0
    raise Exit(status or (0 if is_reached else CANNOT_JUDGE))


def _gate(campaign: Campaign, engine: Engine, least: Priority) -> int:
    """Return the exit status of --fail-on-new."""
    news = campaign.progress.new + campaign.progress.regressed
    if any(each.priority >= least.rank and each.status != "ignored" for each in news):
        return 1
    with Session(engine) as session:
        waiting = suspects.wrong_results(session, campaign.backends, least)
    if not waiting:
        return 0
    advice = "Run again on this database, or for longer."
    err.print(f"error: {counted(waiting, 'wrong result')} still queued. {advice}")
    return CANNOT_JUDGE
