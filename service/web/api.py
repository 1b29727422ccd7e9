"""The routes under /api/v1."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import PlainTextResponse, Response

from service.report import draft
from service.store import overview, queries, triage
from service.store.database import writing
from service.store.detail import Detail, detail
from service.store.models import Status
from service.store.overview import CampaignSummary
from service.store.queries import Summary
from service.web.schemas import Matrix, Page, Paging, Problem, Reading, Search, Triage
from strategies.errors import InputError


class MarkdownResponse(Response):
    media_type = "text/markdown"


def _problems(reasons: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    # The schema is written out because FastAPI would list a `model` under the media type of the
    # route's successful response, which is not always JSON.
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": why, "content": content} for status, why in reasons.items()}


router = APIRouter(
    prefix="/api/v1",
    generate_unique_id_function=lambda route: route.name,
    responses=_problems(
        {
            401: "The token is missing or wrong.",
            403: "The request comes from another site, or names another host.",
            422: "A parameter is wrong.",
            503: "The database is locked or away.",
        }
    ),
)
_UNKNOWN = _problems({404: "No failure has this id."})


@router.get("/failures")
def list_failures(session: Reading, search: Annotated[Search, Query()]) -> Page[Summary]:
    """The failures that meet every filter."""
    return search.find(session)


@router.get("/failures/{id}", responses=_UNKNOWN)
def get_failure(session: Reading, id: int) -> Detail:
    """One failure. If it has been merged, `duplicate_of` names the failure that stands for it."""
    return detail(session, queries.stored(session, id))


@router.get("/failures/{id}/case.json", responses=_UNKNOWN, response_model=dict[str, Any])
def get_case(session: Reading, id: int) -> Response:
    """The smallest case, for `dissent replay`."""
    return Response(queries.stored(session, id).evidence.case, media_type="application/json")


@router.get("/failures/{id}/repro.py", responses=_UNKNOWN, response_class=PlainTextResponse)
def get_script(session: Reading, id: int) -> str:
    """A script that needs only torch, NumPy and the backend."""
    return queries.stored(session, id).evidence.script


@router.get("/failures/{id}/report.md", responses=_UNKNOWN, response_class=MarkdownResponse)
def get_report(session: Reading, id: int) -> str:
    """A draft for the upstream tracker."""
    failure = queries.stored(session, id)
    return draft(detail(session, failure), failure.evidence.script)


@router.patch(
    "/failures/{id}",
    responses={
        **_UNKNOWN,
        400: {"description": "The body cannot be read.", "model": Problem},
        413: {"description": "The body is over the limit."},
    },
)
def triage_failure(request: Request, id: int, change: Triage) -> Detail:
    """Set a status, a note or an upstream link, or merge. All of it happens, or none."""
    given = change.model_fields_set
    with writing(request.app.state.engine) as session:
        failure = queries.stored(session, id)
        if change.duplicate_of is not None:
            if change.status not in (None, Status.DUPLICATE):
                raise InputError(f"A failure cannot be both a duplicate and {change.status}.")
            triage.merge(session, failure, change.duplicate_of)
        elif "duplicate_of" in given and failure.status == Status.DUPLICATE:
            triage.set_status(session, failure, Status.OPEN)
        if change.status:
            triage.set_status(session, failure, change.status)
        if "note" in given:
            triage.annotate(failure, change.note or "")
        if "upstream" in given:
            triage.link(failure, change.upstream or "")
        session.flush()
        return detail(session, failure)


@router.get("/campaigns")
def list_campaigns(session: Reading, paging: Annotated[Paging, Query()]) -> Page[CampaignSummary]:
    """The runs of `dissent fuzz`, live ones included."""
    return paging.page(partial(overview.campaigns, session))


@router.get("/coverage")
def get_coverage(session: Reading) -> Matrix:
    """Calls by operator, dtype and backend. All zeros means that none has been tried."""
    return Matrix(overview.cells(session))
