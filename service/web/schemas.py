"""The schemas of requests and responses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from fastapi import Depends, Request
from pydantic import BaseModel, Field, StrictInt, model_validator
from sqlalchemy.orm import Session

from fuzzer.verdict import Kind
from service.store import queries, triage
from service.store.models import Status
from service.store.overview import CampaignSummary, Cell
from service.store.queries import Summary

Item = TypeVar("Item", Summary, CampaignSummary)
Name = Annotated[str, Field(max_length=1000)]


@dataclass(frozen=True)
class Problem:
    """Why a request was refused."""

    detail: str


@dataclass(frozen=True)
class Page(Generic[Item]):
    """Newest first. `next_cursor` is null on the last page."""

    items: Sequence[Item]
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


class Paging(Parameters):
    limit: int = Field(50, ge=1, le=1000)
    cursor: str | None = Field(
        None, pattern=r"^[0-9]{1,9}$", description="The `next_cursor` of the page before."
    )

    def page(self, fetch: Callable[..., list[Item]]) -> Page[Item]:
        before = None if self.cursor is None else int(self.cursor)
        found = fetch(before=before, limit=self.limit + 1)
        items = found[: self.limit]
        return Page(items, str(items[-1].id) if len(found) > self.limit else None)


class Search(Paging):
    backend: Name | None = None
    kind: Kind | None = None
    status: Status | None = Field(None, description="By default, any but `duplicate`.")
    op: Name | None = Field(None, description="In any spelling: `conv2d`, `nn.Conv2d`.")
    dtype: Name | None = Field(None, description="In any spelling: `float16`, `torch.half`.")
    minimized: bool | Literal["any"] = True
    q: str | None = Field(None, max_length=200, description="Words in the title or the note.")
    since: datetime | None = Field(None, description="First seen; in UTC unless it has an offset.")

    def find(self, session: Session) -> Page[Summary]:
        asked = {field.name: getattr(self, field.name) for field in fields(queries.Filter)}
        wanted = queries.Filter(**asked | ({"minimized": None} if self.minimized == "any" else {}))
        return self.page(lambda **paging: queries.failures(session, wanted, **paging))


class Triage(BaseModel, extra="forbid"):
    """What is left out stays as it is. Null clears a note or a link, and undoes a merge."""

    status: Status | None = None
    note: str | None = Field(None, max_length=triage.MAX_NOTE)
    upstream: str | None = Field(None, max_length=triage.MAX_LINK)
    duplicate_of: StrictInt | None = None


def _session(request: Request) -> Iterator[Session]:
    with Session(request.app.state.engine) as session:
        yield session


Reading = Annotated[Session, Depends(_session)]
