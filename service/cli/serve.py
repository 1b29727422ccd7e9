"""`dissent serve`."""

import signal
import time
from contextlib import suppress
from typing import Annotated

from typer import Option

from service.cli.options import DEFAULT_DB, Db, err
from service.store.database import NoDatabaseError, connect, is_copy, shown
from service.web.server import serving


def serve(
    host: Annotated[
        str, Option(help="Any address but loopback needs DISSENT_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    db: Db = DEFAULT_DB,
) -> None:
    """Serve the page and the HTTP API."""
    try:
        engine = connect(db, create=False)
    except NoDatabaseError:
        engine = connect(db)
        err.print(f"There was no database at {shown(engine.url)}, so this one is new and empty.")
    if is_copy(engine):
        err.print("The database is read-only, so this serves a copy. Restart to see later changes.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serving(engine, host, port) as url:
        err.print(f"Serving {shown(engine.url)} at {url} (Ctrl-C stops it)")
        while True:
            time.sleep(1)
    engine.dispose()
