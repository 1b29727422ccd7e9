"""The routes under /api/v1."""

from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import PlainTextResponse, Response
from sqlalchemy.orm import Session

from fuzzer.jobs import MAX_CASE_BYTES
from fuzzer.priority import Priority
from service.report import draft
from service.scripts import pytest_file, short_script
from service.store import listing, overview, queries, triage
from service.store.database import writing
from service.store.detail import Detail, detail
from service.store.models import Failure, Status
from service.store.records import Record, records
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

_RECORDS_A_PAGE = 200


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
    409: {"description": "A field is not as `expected`.", "model": Problem},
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
            # If several are merged into one of them, that one gets only the other changes.
            is_target = failure.id == change.duplicate_of and len(failures) > 1
            rest = change.model_dump(exclude_unset=True, exclude={"ids", "duplicate_of"})
            _apply(session, failure, Triage(**rest) if is_target else change)
        return Failures(list(map(queries.summary, failures)))


def _apply(session: Session, failure: Failure, change: Triage) -> None:
    given = change.model_fields_set
    _require_expected(failure, change)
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


def _require_expected(failure: Failure, change: Triage) -> None:
    """Refuse a change that would undo one which its author has not seen."""
    current = {
        "status": failure.status,
        "priority": Priority.from_rank(failure.priority) if failure.priority_is_set else None,
        "note": failure.note.replace("\r\n", "\n") or None,  # as a browser's field holds it
        "upstream": failure.upstream,
        "duplicate_of": failure.duplicate_of,
    }
    expected = change.expected.model_dump(exclude_unset=True) if change.expected else {}
    for name, seen in expected.items():
        if current[name] not in (seen or None, getattr(change, name) or seen or None):
            now = "empty" if current[name] is None else f"“{current[name]}”"
            what = "merge" if name == "duplicate_of" else name
            raise HTTPException(
                409, f"Someone has changed the {what} of failure {failure.id} to {now}."
            )


@router.get("/records")
def list_records(
    session: Reading, after: Annotated[int, Query(ge=0, lt=2**31)] = 0
) -> list[Record]:
    """The next few failures after an id, whole, for `dissent import`. Not a stable format."""
    page, size = list[Record](), 0
    for record in islice(records(session, after), _RECORDS_A_PAGE):
        size += len(record.model_dump_json())
        if page and size > MAX_CASE_BYTES // 4:
            break
        page.append(record)
    return page


@router.get("/campaigns")
def list_campaigns(session: Reading, paging: Annotated[CampaignPaging, Query()]) -> CampaignPage:
    """The runs of `dissent fuzz`, live ones included."""
    return paging.find(session)


@router.get("/coverage")
def get_coverage(session: Reading) -> Matrix:
    """Calls by operator, dtype and backend. All zeros means that none has been tried."""
    return Matrix(overview.cells(session))
