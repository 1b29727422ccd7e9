"""The HTML pages. They only read the database; their triage controls call the API.

Unlike the API, they ignore parameters that they do not know, such as those that trackers add.
"""

from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from sqlalchemy.orm import Session

from fuzzer.priority import Priority
from fuzzer.verdict import Kind
from service.store import listing, overview, queries, reach
from service.store.detail import detail, replay_command
from service.store.filters import Filter, dtype_named, ids_in
from service.store.listing import Sort
from service.store.matrix import Matrix, State
from service.store.models import Failure, Status
from service.store.operator_names import operator_named, operators_named
from service.web.plot import staircases
from service.web.schemas import MAX_PAGE, CampaignPaging, Name, Parameters, Reading, Search
from service.web.templating import render
from strategies.catalogue import aliases

router = APIRouter(include_in_schema=False)

# The page's own values of `status`, each with the status that it leaves out.
_HIDDEN: dict[str | None, Status | None] = {
    None: Status.IGNORED,
    "unfixed": Status.FIXED,
    "any": None,
}


class PageSearch(Search, extra="ignore"):
    status: Status | Literal["any", "unfixed"] | None = None  # type: ignore[assignment]
    minimized: bool | Literal["any"] = "any"  # a crash that will not shrink must not be hidden
    sort: Sort = Sort.PRIORITY

    def filter(self) -> Filter:
        wanted = replace(super().filter(), wide=True)
        if isinstance(self.status, Status) or (self.status is None and ids_in(self.q or "")):
            return wanted
        return replace(wanted, status=None, hidden=_HIDDEN[self.status])


class CampaignChoice(CampaignPaging, extra="ignore"):
    campaign: int | None = None


class CoverageChoice(Parameters, extra="ignore"):
    q: Name | None = None
    backend: Name | None = None
    dtype: Name | None = None
    state: State | None = None


@router.get("/")
def failures(
    request: Request, session: Reading, search: Annotated[PageSearch, Query()]
) -> Response:
    ids = ids_in(search.q or "")
    if len(ids) == 1 and session.get(Failure, ids[0]) is not None:
        return RedirectResponse(f"/failures/{ids[0]}", 303)
    wanted, operators = search.filter(), queries.operators(session)
    page = listing.page(session, wanted, search.sort, search.cursor, search.limit)
    ignored = replace(wanted, status=Status.IGNORED, hidden=None)
    op = operator_named(search.op or search.q or "", operators)
    backend = search.backend and queries.backend_name(search.backend)
    return render(
        request,
        "failures.html",
        page=page,
        search=search,
        asked=search.model_dump(mode="json", exclude_defaults=True, exclude={"cursor"}),
        hidden=listing.count(session, ignored) if wanted.hidden is Status.IGNORED else 0,
        hints=[] if page.total else list(_unknown_names(session, search, operators)),
        op=op,
        # The calls and the suspects explain a red square of the coverage page that has no failure.
        calls=[
            cell
            for cell in (overview.cells(session, op) if op else [])
            if cell.dtype is None and backend in (None, cell.backend)
        ],
        suspects=[
            suspect
            for suspect in (overview.waiting_suspects(session) if op else [])
            if op in suspect.ops and backend in (None, suspect.backend)
        ],
        is_live=overview.running(session),
        backends=queries.backends(session),
        operators=operators,
        dtypes=queries.tag_names(session, "dtype"),
        kinds=Kind,
        statuses=Status,
        priorities=Priority,
        max_page=MAX_PAGE,
    )


def _unknown_names(session: Session, search: PageSearch, operators: list[str]) -> Iterator[str]:
    """Yield a sentence for each word of the search that matches nothing under any filter."""
    for word in f"{search.op or ''} {search.q or ''}".split():
        if operators_named(word, operators) or dtype_named(word):
            continue
        if ids := ids_in(word):
            missing = [id for id in ids if session.get(Failure, id) is None]
            yield from (f"There is no failure {id}." for id in missing)
        elif word == search.op or not listing.count(session, Filter(q=word, wide=True)):
            nearest = get_close_matches(word.rpartition(".")[2].lower(), operators)
            guess = f" Did you mean {' or '.join(nearest)}?" if nearest else ""
            yield f"Unknown name “{word}”: this database has no such operator.{guess}"


@router.get("/failures/{id}")
def failure(request: Request, session: Reading, id: int) -> HTMLResponse:
    found = detail(session, queries.stored(session, id))
    return render(
        request,
        "failure.html",
        failure=found,
        target=queries.failure(session, id),
        command=replay_command(str(request.url_for("failure", id=id)), found.backend),
        statuses=Status,
        priorities=Priority,
    )


@router.get("/campaigns")
def campaigns(
    request: Request, session: Reading, choice: Annotated[CampaignChoice, Query()]
) -> HTMLResponse:
    page = choice.find(session)
    shown = next((each for each in page.items if choice.campaign in (None, each.id)), None)
    plot = None
    if shown:
        seconds = (shown.updated_at - shown.started_at).total_seconds()
        plot = staircases(overview.discoveries(session, shown), seconds)
    return render(request, "campaigns.html", page=page, choice=choice, shown=shown, plot=plot)


@router.get("/coverage")
def coverage(
    request: Request, session: Reading, choice: Annotated[CoverageChoice, Query()]
) -> HTMLResponse:
    backend = choice.backend and queries.backend_name(choice.backend)
    dtype = choice.dtype and aliases.dtype(choice.dtype)
    matrix = Matrix(session)
    columns = matrix.columns(backend, dtype)
    names = {column.backend for column in columns} & matrix.versions.keys()
    shown = names.pop() if len(names) == 1 else None
    return render(
        request,
        "coverage.html",
        choice=choice.model_copy(update={"backend": backend, "dtype": dtype}),
        matrix=matrix,
        columns=columns,
        rows=matrix.rows(columns, choice.q, choice.state),
        states=State,
        source=shown and (shown, list(reach.latest(session, shown))),
    )
