"""Builds the application from its routes, its access control and its error handlers."""

import shlex
import sqlite3
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from sqlalchemy import Engine
from sqlalchemy.exc import DatabaseError
from starlette.exceptions import HTTPException

from service.store.database import cause, shown
from service.store.queries import NotFoundError
from service.web import api, monitoring, pages
from service.web.guard import Guard
from service.web.templating import render
from strategies.errors import InputError

MAX_BODY = 256 << 10


def create_app(engine: Engine, token: str | None = None) -> FastAPI:
    app = FastAPI(
        title="torchdissent",
        version=version("torchdissent"),
        docs_url=None,  # both viewers load their code from another host
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        max_body_size=MAX_BODY,
    )
    app.state.engine = engine
    # For the commands that pages show, which may be run from any folder.
    is_file = engine.dialect.name == "sqlite"
    app.state.db = shlex.quote(
        str(Path(shown(engine.url)).absolute()) if is_file else shown(engine.url)
    )
    for router in (api.router, monitoring.router, pages.router):
        app.include_router(router)
    app.mount("/static", StaticFiles(packages=[("service.web", "static")]))
    app.add_middleware(Guard, token=token)
    for error in (InputError, RequestValidationError, HTTPException, DatabaseError):
        app.add_exception_handler(error, _error_response)
    return app


def _error_response(request: Request, error: Exception) -> Response:
    status, why = _explain(error)
    headers = error.headers if isinstance(error, HTTPException) else None
    if request.url.path.startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": why}, status, headers)
    if isinstance(error, RequestValidationError):
        why = " ".join(_bad_parameters(error))
    return render(request, "problem.html", status, why=why)


def _bad_parameters(error: RequestValidationError) -> Iterator[str]:
    """Yield a sentence for people about each parameter of a page's address that is invalid."""
    # A parameter of several types has an error for each. The first is that of its main type.
    first_errors = {each["loc"][1]: each for each in reversed(error.errors())}
    for name, each in first_errors.items():
        yield f"“{each['input']}” is not a valid value for “{name}” in the address."
        match each.get("ctx"):
            case {"expected": choices}:
                yield f"It can be {choices}."
            case {"error": ValueError() as advice}:
                yield str(advice)


def _explain(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            # The input is not echoed: it may hold a NaN or a lone surrogate, which are not JSON.
            causes = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            return 422, "; ".join(causes)
        case DatabaseError(orig=sqlite3.Error()) if "locked" not in cause(error):
            return 503, f"Cannot use the database: {cause(error)}."
        case DatabaseError():
            return 503, "The database is locked or unreachable. Try again."
        case _:
            return 404 if isinstance(error, NotFoundError) else 422, str(error)
