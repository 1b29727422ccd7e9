"""The schemas of requests and responses."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import Depends, Request
from pydantic import BaseModel, Field, StrictInt, field_validator, model_validator
from sqlalchemy.orm import Session

from fuzzer.priority import Priority
from fuzzer.verdict import Kind
from service.store import overview, triage
from service.store.filters import Filter
from service.store.listing import Sort
from service.store.models import Status
from service.store.overview import CampaignSummary, Cell
from service.store.queries import Summary

MAX_PAGE = 1000

Name = Annotated[str, Field(max_length=1000)]
_CURSOR = "The `next_cursor` of the page before."


@dataclass(frozen=True)
class Problem:
    """Why a request was refused."""

    detail: str


@dataclass(frozen=True)
class Failures:
    items: list[Summary]


@dataclass(frozen=True)
class FailurePage(Failures):
    """`next_cursor` is null on the last page. `total` counts the failures on all pages."""

    next_cursor: str | None
    total: int


@dataclass(frozen=True)
class CampaignPage:
    """Newest first. `next_cursor` is null on the last page."""

    items: list[CampaignSummary]
    next_cursor: str | None


@dataclass(frozen=True)
class Matrix:
    items: list[Cell]


class Parameters(BaseModel, extra="forbid"):
    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Drop empty parameters, because a form sends `kind=` for a filter that is not set."""
        return {name: value for name, value in values.items() if value != ""}


class CampaignPaging(Parameters):
    limit: int = Field(50, ge=1, le=MAX_PAGE)
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,9}$", description=_CURSOR)

    def find(self, session: Session) -> CampaignPage:
        before = None if self.cursor is None else int(self.cursor)
        found = overview.campaigns(session, before=before, limit=self.limit + 1)
        items = found[: self.limit]
        return CampaignPage(items, str(items[-1].id) if len(found) > self.limit else None)


class Search(Parameters):
    backend: Name | None = None
    kind: Kind | None = None
    status: Status | None = Field(None, description="By default, any but `duplicate`.")
    priority: Priority | None = None
    op: Name | None = Field(None, description="In any spelling: `conv2d`, `nn.Conv2d`.")
    dtype: Name | None = Field(None, description="In any spelling: `float16`, `torch.half`.")
    minimized: bool | Literal["any"] = True
    q: str | None = Field(None, max_length=200, description="Words in the title or the note.")
    since: datetime | None = Field(None, description="First seen; in UTC unless it has an offset.")
    campaign: int | None = Field(None, ge=1, lt=2**31, description="The one that found it.")
    sort: Sort = Sort.NEWEST
    limit: int = Field(50, ge=1, le=MAX_PAGE)
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,9}(-[0-9]{1,9}){0,2}$", description=_CURSOR)

    @field_validator("since", mode="before")
    @classmethod
    def _read_time(cls, text: str) -> datetime | str:
        """Read all of ISO 8601. Pydantic would take `20261227` for a number of seconds."""
        text = text.strip()
        if re.fullmatch(r"0|([0-9]{10}|[0-9]{13})(\.[0-9]+)?", text):
            return text  # a Unix time since 2001, in seconds or milliseconds
        is_number = re.fullmatch(r"[-+]?[0-9.]+", text)
        if not is_number or len(text) == len("YYYYMMDD"):
            with suppress(ValueError):
                return datetime.fromisoformat(text.upper())
        raise ValueError("Write a time like 2026-12-27 or 2026-12-27T08:30:00Z.")

    def filter(self) -> Filter:
        fields = self.model_dump(exclude={"minimized", "sort", "limit", "cursor"})
        return Filter(**fields, minimized=None if self.minimized == "any" else self.minimized)


class Decisions(BaseModel, extra="forbid"):
    """What a user can decide about a failure."""

    status: Status | None = None
    priority: Priority | None = Field(None, description="Null goes back to the computed one.")
    note: str | None = Field(None, max_length=triage.MAX_NOTE)
    upstream: str | None = Field(None, max_length=triage.MAX_LINK)
    duplicate_of: StrictInt | None = None


class Triage(Decisions):
    """What is left out stays as it is. Null clears a note or a link, and undoes a merge."""

    expected: Decisions | None = Field(
        None, description="If these have changed, the answer is 409."
    )


class BulkTriage(Triage):
    """The same change to each of several failures."""

    ids: list[StrictInt] = Field(min_length=1, max_length=MAX_PAGE)


def _session(request: Request) -> Iterator[Session]:
    with Session(request.app.state.engine) as session:
        yield session


Reading = Annotated[Session, Depends(_session)]
