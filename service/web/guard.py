"""Controls who may use the server, and sets the security headers of its responses."""

import binascii
from base64 import b64decode
from ipaddress import ip_address
from secrets import compare_digest
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self';"
    " img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none';"
    " frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",  # a browser would look up the host of each upstream link
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-store",  # a browser's Back button ignores no-cache
}


class Guard:
    """Requires the token on every request or, if there is no token, a loopback Host header."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if _is_cross_site(scope["method"], headers):
            return _refuse(scope, 403, "Requests from other sites are refused.")
        if self.token is None:
            # This prevents DNS rebinding, in which a site points its own name at 127.0.0.1.
            if not _is_addressed_to_loopback(headers.get("host", "")):
                return _refuse(
                    scope, 403, "Without DISSENT_TOKEN, the server answers only as localhost."
                )
        elif scope["path"] != "/healthz" and not compare_digest(
            _offered_token(headers), self.token.encode()
        ):
            refusal = _refuse(
                scope, 401, "Send DISSENT_TOKEN as a bearer token, or as the password."
            )
            refusal.headers["WWW-Authenticate"] = 'Basic realm="torchdissent"'
            return refusal
        return None


def _refuse(scope: Scope, status: int, why: str) -> Response:
    """Return a refusal. A browser gets plain text, since the stylesheet would be refused too."""
    wants_page = "text/html" in Headers(scope=scope).get("accept", "")
    if wants_page and not scope["path"].startswith("/api/"):
        return PlainTextResponse(why, status)
    return JSONResponse({"detail": why}, status)


def _is_cross_site(method: str, headers: Headers) -> bool:
    if method == "GET" and headers.get("sec-fetch-dest") == "document":
        return False  # the user followed a link, and the linking site cannot read the response
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    # Browsers send Sec-Fetch-Site only to HTTPS and loopback, but they send Origin with any write.
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def _is_addressed_to_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False


def _offered_token(headers: Headers) -> bytes:
    """Return a program's bearer token, or the password that a browser asked its user for."""
    scheme, _, credentials = headers.get("authorization", "").encode("latin-1").partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    if scheme.lower() == b"basic":
        try:
            return b64decode(credentials).partition(b":")[2].strip()
        except binascii.Error:
            return b""
    return b""
