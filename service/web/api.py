"""The routes under /api/v1."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import PlainTextResponse, Response
from sqlalchemy.orm import Session

from service.report import draft
from service.scripts import pytest_file, short_script
from service.store import listing, overview, queries, triage
from service.store.database import writing
from service.store.detail import Detail, detail
from service.store.models import Failure, Status
from service.web.schemas import (
    BulkTriage,
    CampaignPage,
    CampaignPaging,
    FailurePage,
    Failures,
    Matrix,
    Problem,
    Reading,
    Search,
    Triage,
)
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
            503: "The database is locked, unreachable, read-only or damaged.",
        }
    ),
)
_UNKNOWN = _problems({404: "No failure has this id."})
_TRIAGE_PROBLEMS: dict[int | str, dict[str, Any]] = {
    **_UNKNOWN,
    400: {"description": "The body cannot be read.", "model": Problem},
    413: {"description": "The body is over the limit."},
}


@router.get("/failures")
def list_failures(session: Reading, search: Annotated[Search, Query()]) -> FailurePage:
    """The failures that meet every filter."""
    page = listing.page(session, search.filter(), search.sort, search.cursor, search.limit)
    return FailurePage(list(map(queries.summary, page.failures)), page.next_cursor, page.total)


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


@router.get("/failures/{id}/short.py", responses=_UNKNOWN, response_class=PlainTextResponse)
def get_short_script(session: Reading, id: int) -> str:
    """The short reproducer, or the standalone script if the failure has none."""
    return short_script(queries.stored(session, id))


@router.get("/failures/{id}/test.py", responses=_UNKNOWN, response_class=PlainTextResponse)
def get_test(session: Reading, id: int) -> str:
    """A regression test that needs only pytest, torch and the backend."""
    return pytest_file(queries.stored(session, id))


@router.get("/failures/{id}/report.md", responses=_UNKNOWN, response_class=MarkdownResponse)
def get_report(session: Reading, id: int) -> str:
    """A draft for the upstream tracker."""
    failure = queries.stored(session, id)
    return draft(detail(session, failure), failure.evidence)


@router.patch("/failures/{id}", responses=_TRIAGE_PROBLEMS)
def triage_failure(request: Request, id: int, change: Triage) -> Detail:
    """Set a status, a priority, a note or an upstream link, or merge. All happens, or none."""
    with writing(request.app.state.engine) as session:
        failure = queries.stored(session, id)
        _apply(session, failure, change)
        session.flush()
        return detail(session, failure)


@router.patch("/failures", responses=_TRIAGE_PROBLEMS)
def triage_failures(request: Request, change: BulkTriage) -> Failures:
    """Make the same change to several failures. If it fails for one, none is changed."""
    with writing(request.app.state.engine) as session:
        failures = [queries.stored(session, id) for id in dict.fromkeys(change.ids)]
        for failure in failures:
            _apply(session, failure, change)
        return Failures(list(map(queries.summary, failures)))


def _apply(session: Session, failure: Failure, change: Triage) -> None:
    given = change.model_fields_set
    if change.duplicate_of is not None:
        if change.status not in (None, Status.DUPLICATE):
            raise InputError(f"A failure cannot be both a duplicate and {change.status}.")
        triage.merge(session, failure, change.duplicate_of)
    elif "duplicate_of" in given:
        triage.unmerge(session, failure)
    if change.status:
        triage.set_status(session, failure, change.status)
    if "priority" in given:
        triage.prioritize(failure, change.priority)
    if "note" in given:
        triage.annotate(failure, change.note or "")
    if "upstream" in given:
        triage.link(failure, change.upstream or "")


@router.get("/campaigns")
def list_campaigns(session: Reading, paging: Annotated[CampaignPaging, Query()]) -> CampaignPage:
    """The runs of `dissent fuzz`, live ones included."""
    return paging.find(session)


@router.get("/coverage")
def get_coverage(session: Reading) -> Matrix:
    """Calls by operator, dtype and backend. All zeros means that none has been tried."""
    return Matrix(overview.cells(session))
