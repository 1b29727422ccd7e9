"""`dissent compare`."""

import math
import secrets
from dataclasses import replace
from typing import Annotated

from typer import Exit

from fuzzer.backends import registry
from fuzzer.jobs import Scope, Target
from fuzzer.verdict import Outcome
from service.cli import drawing
from service.cli import focus as reach
from service.cli.campaign import has_judged, run_campaign
from service.cli.options import DEFAULT_DB, Db, Json, err, out, print_json
from service.cli.retest import rerun
from service.cli.session import reading
from service.cli.target import BackendNames, time_option
from service.cli.verdicts import CANNOT_JUDGE
from service.daemon.campaign import Campaign
from service.daemon.plan import Plan
from service.daemon.pool import open_pool
from service.escaping import inert
from service.store import listing, queries
from service.store.database import connect
from service.store.filters import Filter
from service.store.models import Status
from service.store.queries import Summary
from strategies.errors import InputError

Time = Annotated[float | None, time_option("First fuzz both for this long.")]
# The list that a failure goes in, by its outcomes on the old backend and on the new one.
_LISTS = {
    (Outcome.FAIL, Outcome.PASS): "fixed",
    (Outcome.PASS, Outcome.FAIL): "regressed",
    (Outcome.FAIL, Outcome.FAIL): "both",
}


def compare(
    backends: BackendNames = None,
    seconds: Time = None,
    ops: drawing.Ops = None,
    dtypes: drawing.Dtypes = None,
    like: drawing.Like = None,
    focus: drawing.Focus = None,
    modes: drawing.Modes = None,
    features: drawing.FeatureNames = None,
    options: drawing.Options = drawing.OptionChoice.DRAWN,
    workers: drawing.Workers = None,
    seed: drawing.Seed = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Run the failures of an old and a new backend on both, and list what changed.

    Give -b OLD -b NEW. Exits 1 if a failure has regressed, and 125 if one could not be run.
    """
    names = [registry.canonical(backend) for backend in backends or []]
    if len(names) != 2 or names[0] == names[1]:
        raise InputError("Name two different backends, the old one first: -b OLD -b NEW.")
    scope = drawing.scope_of(ops, dtypes, like, focus, modes, features, options, Target(""))
    campaign = None
    if seconds:
        seed = secrets.randbits(32) if seed is None else seed
        before, after = map(Target, names)
        plan = Plan((before, after), seed, seconds, scope=scope)
        if focus:
            plan = replace(plan, targets=(after,), old=before)
        campaign = _fuzz(plan, workers, db)
    elif scope != Scope() or workers or seed is not None:
        raise InputError("Those options choose what is fuzzed. Add --time.")
    failures = _failures_of(names, db)
    old = _outcomes(db, names[0], list(failures))
    new = _outcomes(db, names[1], list(old))

    lists: dict[str, list[int]] = {name: [] for name in _LISTS.values()}
    for id, outcome in new.items():
        if name := _LISTS.get((old[id], outcome)):
            lists[name].append(id)
        else:
            err.print(f"#{id} is in no list: old {old[id]}, new {outcome}.")
    if as_json:
        print_json({**lists, "focus": reach.as_json(campaign)} if campaign and focus else lists)
    elif new or not failures:
        for name, ids in lists.items():
            out.print(f"{name.capitalize()}: {len(ids)}", style="bold")
            for id in ids:
                out.print(inert(f"  #{id:<4} {failures[id].priority:7} {failures[id].title}"))
    is_whole = len(new) == len(failures)
    if campaign and focus:
        if not as_json:
            reach.print_reach(campaign)
        is_whole &= reach.was_reached(campaign)
    raise Exit(1 if lists["regressed"] else 0 if is_whole else CANNOT_JUDGE)


def _fuzz(plan: Plan, workers: int | None, db: str) -> Campaign:
    """Run a campaign. If it has an old build and finds nothing, also file what is still queued."""
    with open_pool(None, workers) as pool:
        campaign = run_campaign(plan, connect(db), pool)
    if not has_judged(campaign):
        raise Exit(CANNOT_JUDGE)
    if plan.old and campaign.queued and not campaign.progress.new:
        err.print(f"Filing the {campaign.queued} suspects that are still queued.")
        with open_pool(None, workers) as pool:
            rest = run_campaign(replace(plan, seconds=math.inf, cases=0), connect(db), pool)
        if rest.halt or (rest.queued and not rest.progress.new):
            err.print(inert(f"error: {rest.halt or 'Some suspects could not be filed.'}"))
            raise Exit(CANNOT_JUDGE)
    return campaign


def _failures_of(names: list[str], db: str) -> dict[int, Summary]:
    """Return the failures of both backends that are not ignored, by id and in order of priority."""
    with reading(db) as session:
        # The wide search also finds a third backend's failure that one of theirs is merged into.
        wanted = (Filter(name, hidden=Status.IGNORED, wide=True) for name in names)
        found = [failure for each in wanted for failure in listing.failures(session, each)]
        with_failures = queries.backends(session)
        fuzzed = [n for n in names if n in with_failures or queries.coverage(session, n)]
    if not fuzzed:
        raise InputError("Neither backend has been fuzzed. Add --time, or run `dissent fuzz`.")
    if names[1] not in fuzzed:
        advice = "so a failure that only it has cannot be listed. Add --time."
        err.print(inert(f"{names[1]} has not been fuzzed, {advice}"))
    found.sort(key=lambda failure: (-failure.priority.rank, failure.id))
    return {failure.id: failure for failure in found}


def _outcomes(db: str, backend: str, ids: list[int]) -> dict[int, Outcome]:
    if ids:
        err.print(inert(f"Running the failures on {backend}."))
    reports = rerun(db, Target(backend), ids, describe=False)
    return {id: report.verdict.outcome for id, report, _ in reports}
