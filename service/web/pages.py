"""The HTML pages. They only read the database; their triage controls call the API."""

from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from fuzzer.verdict import Kind
from service.store import overview, queries
from service.store.detail import detail, replay_command
from service.store.models import Status
from service.web.plot import staircases
from service.web.schemas import Name, Paging, Reading, Search
from service.web.templating import render
from strategies.catalogue import aliases

router = APIRouter(include_in_schema=False)


class PageSearch(Search):
    minimized: bool | Literal["any"] = "any"  # a crash that will not shrink must not be hidden


class CampaignChoice(Paging):
    campaign: int | None = None


@router.get("/")
def failures(
    request: Request, session: Reading, search: Annotated[PageSearch, Query()]
) -> HTMLResponse:
    return render(
        request,
        "failures.html",
        page=search.find(session),
        asked=search.model_dump(mode="json", exclude_defaults=True, exclude={"cursor"}),
        is_first_page=search.cursor is None,
        backends=queries.backends(session),
        ops=queries.tag_names(session, "op"),
        dtypes=queries.tag_names(session, "dtype"),
        kinds=Kind,
        statuses=Status,
    )


@router.get("/failures/{id}")
def failure(request: Request, session: Reading, id: int) -> HTMLResponse:
    found = detail(session, queries.stored(session, id))
    command = replay_command(str(request.url_for("failure", id=id)), found.backend)
    return render(request, "failure.html", failure=found, command=command, statuses=Status)


@router.get("/campaigns")
def campaigns(
    request: Request, session: Reading, choice: Annotated[CampaignChoice, Query()]
) -> HTMLResponse:
    page = choice.page(partial(overview.campaigns, session))
    shown = next((each for each in page.items if choice.campaign in (None, each.id)), None)
    plot = None
    if shown:
        seconds = (shown.updated_at - shown.started_at).total_seconds()
        plot = staircases(overview.discoveries(session, shown), seconds)
    return render(
        request, "campaigns.html", page=page, cursor=choice.cursor, shown=shown, plot=plot
    )


@router.get("/coverage")
def coverage(request: Request, session: Reading, dtype: Name = "") -> HTMLResponse:
    queries.require_storable(dtype)
    chosen = aliases.dtype(dtype) if dtype else None
    cells = overview.cells(session)
    return render(
        request,
        "coverage.html",
        dtype=chosen,
        dtypes=sorted({cell.dtype for cell in cells if cell.dtype}),
        ops=sorted({cell.op for cell in cells}),
        versions={cell.backend: cell.version for cell in cells},
        cells={(cell.op, cell.backend): cell for cell in cells if cell.dtype == chosen},
        failures=overview.failures_by_op(session, chosen),
    )
