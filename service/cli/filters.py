"""The options that select stored failures, for every command that works on a list of them."""

from typing import Annotated

from sqlalchemy.orm import Session
from typer import Option

from fuzzer.backends import registry
from fuzzer.priority import Priority
from fuzzer.verdict import Kind
from service.cli.options import err
from service.store import listing, queries
from service.store.filters import Filter
from service.store.listing import Sort
from service.store.models import Status
from service.store.operator_names import operator_named
from service.store.queries import Summary
from strategies.errors import unknown_name

BackendVersion = Annotated[
    str | None,
    Option("--backend-version", metavar="VERSION", help="The version it last ran on, as in 0.27."),
]
KindName = Annotated[Kind | None, Option("--kind", case_sensitive=False, help="How it fails.")]
StatusName = Annotated[
    str | None,
    Option("--status", help="open, fixed, regressed or ignored; duplicate shows merged ones."),
]
PriorityName = Annotated[
    Priority | None, Option("--priority", case_sensitive=False, help="Only this priority.")
]
OperatorName = Annotated[str | None, Option("--op", help="An operator, in any spelling.")]
SortName = Annotated[
    Sort | None,
    Option("--sort", case_sensitive=False, help="By default, priority; with --json, newest."),
]
Limit = Annotated[int | None, Option(min=1, metavar="N", help="Only the first N.")]


def parse_filter(
    backend: str | None,
    version: str | None,
    kind: Kind | None,
    status: str | None,
    priority: Priority | None,
    op: str | None,
) -> Filter:
    try:
        parsed = Status(status.strip().lower()) if status else None
    except ValueError:
        choices = f"Choose from {', '.join(Status)}."
        raise unknown_name("status", str(status), Status, choices) from None
    return Filter(backend, version, kind, parsed, priority=priority, op=op)


def select_failures(session: Session, wanted: Filter, sort: Sort) -> list[Summary]:
    """Return the failures that meet a filter. If there are none, say why on standard error."""
    if found := listing.failures(session, wanted, sort):
        return found
    backends = queries.backends(session)
    if wanted.backend and queries.backend_name(wanted.backend) not in backends:
        registry.canonical(wanted.backend)  # a mistyped backend is an error, not an empty list
    if not backends:
        err.print("No failures yet. Run `dissent fuzz`.")
    elif wanted.op and not operator_named(wanted.op, queries.operators(session)):
        err.print(f"No failure matches. This database has no operator named {wanted.op!r}.")
    else:
        err.print("No failure matches.")
    return []
