"""The Jinja environment, and the filters that format values in the templates."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from service.escaping import inert_lines


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    page = _ENVIRONMENT.get_template(template).render(request=request, status=status, **values)
    return HTMLResponse(page, status)


def _python(source: str) -> Markup:
    return Markup(highlight(inert_lines(source), PythonLexer(), HtmlFormatter(nowrap=True)))


def _duration(span: timedelta) -> str:
    seconds = max(span.total_seconds(), 0)
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def _in_utc(time: datetime) -> datetime:
    """Return the time in UTC. A time without a zone comes from the database, and is in UTC."""
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _url(path: str, query: Mapping[str, object] | None = None, /, **changes: object) -> str:
    """Return a path with a query string. A change to None removes that parameter."""
    merged = {**(query or {}), **changes}
    given = {name: value for name, value in merged.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


def _without_control_characters(value: object) -> object:
    """Clean each value that a template prints. Markup is made of values that are already clean."""
    return inert_lines(value) if type(value) is str else value


_ENVIRONMENT = Environment(
    loader=PackageLoader("service.web"),
    autoescape=True,
    finalize=_without_control_characters,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals["url"] = _url
_ENVIRONMENT.filters |= {
    "python": _python,
    "duration": _duration,
    "ago": lambda time: f"{_duration(datetime.now(UTC) - _in_utc(time))} ago",
    "in_utc": _in_utc,
    "utc": lambda time: f"{_in_utc(time):%Y-%m-%d %H:%M} UTC",
    "grouped": "{:,}".format,
}
