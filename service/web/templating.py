"""The Jinja environment, and the filters that format values in the templates."""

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


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    page = _ENVIRONMENT.get_template(template).render(request=request, status=status, **values)
    return HTMLResponse(page, status)


def _python(source: str) -> Markup:
    return Markup(highlight(source, PythonLexer(), HtmlFormatter(nowrap=True)))


def _duration(span: timedelta) -> str:
    seconds = max(span.total_seconds(), 0)
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def _url(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{path}?{urlencode(given)}" if given else path


_ENVIRONMENT = Environment(
    loader=PackageLoader("service.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals["url"] = _url
_ENVIRONMENT.filters |= {
    "python": _python,
    "duration": _duration,
    "ago": lambda time: f"{_duration(datetime.now(UTC) - time)} ago",
    "utc": "{:%Y-%m-%d %H:%M} UTC".format,
    "grouped": "{:,}".format,
}
