"""Serves the application on a network address."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from threading import Thread

import uvicorn
from sqlalchemy import Engine

from service.web.app import create_app
from strategies.errors import InputError


@contextmanager
def serving(engine: Engine, host: str = "127.0.0.1", port: int = 8000) -> Iterator[str]:
    """Serve from a thread, so that the caller handles signals, and yield the URL."""
    token = _token()
    config = uvicorn.Config(
        create_app(engine, token),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    with _listen(host, port, has_token=token is not None) as listener:
        address, port = listener.getsockname()[:2]
        thread = Thread(target=server.run, args=([listener],), name="server", daemon=True)
        thread.start()
        try:
            yield f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        finally:
            server.should_exit = True
            thread.join()


def _token() -> str | None:
    token = os.environ.get("DISSENT_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError("DISSENT_TOKEN must be printable ASCII.")
    return token or None


def _listen(host: str, port: int, *, has_token: bool) -> socket.socket:
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, address = min(found)  # IPv4 first: clients that resolve a name try it too
        if not has_token and not ip_address(address[0]).is_loopback:
            raise InputError(
                f"Other machines can reach {host}, so set DISSENT_TOKEN to a secret,"
                " such as the output of `openssl rand -hex 16`."
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}") from None
    # Connections inherit this. Without it, each response on a keep-alive connection waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
