"""Downloads a case file or whole failures from a server."""

import asyncio
import os
import re
from collections.abc import Iterator

import httpx
from pydantic import TypeAdapter

from fuzzer.jobs import MAX_CASE_BYTES
from service.store.records import Record
from strategies.errors import InputError

SECONDS = 30.0
_RECORDS = TypeAdapter(list[Record])

_FAILURE = re.compile(r"(?P<root>.*?)(/api/v1)?/failures/(?P<id>\d+)(/|/case\.json|/\w+\.(py|md))?")


def fetch_case(url: str) -> bytes:
    """Download a case, given the URL of a failure's page, its API detail, or any case file."""
    address = _parse(url)
    if match := _FAILURE.fullmatch(address.path):
        address = address.copy_with(path=f"{match['root']}/api/v1/failures/{match['id']}/case.json")
    return _fetch(address)


def fetch_records(url: str) -> Iterator[Record]:
    """Yield all failures of a server or, given the URL of one failure, that one."""
    address = _parse(url)
    one = _FAILURE.fullmatch(address.path)
    root = one["root"] if one else re.sub(r"(/api/v1)?(/failures)?/?$", "", address.path, count=1)

    def page_after(id: int) -> list[Record]:
        body = _fetch(address.copy_with(path=f"{root}/api/v1/records", params={"after": id}))
        return [each for each in _RECORDS.validate_json(body) if each.id > id]

    if one:
        id = int(one["id"])
        if not (found := [each for each in page_after(id - 1) if each.id == id]):
            raise InputError(f"The server has no failure {id}.")
        yield from found
        return
    last = 0
    while page := page_after(last):
        yield from page
        last = max(each.id for each in page)


def _fetch(address: httpx.URL) -> bytes:
    shown = address.copy_with(userinfo=b"", query=None, fragment=None)
    try:
        # The timeout of httpx applies to each read, so it would not stop a server that sends its
        # response very slowly. Cancelling the whole download does.
        return asyncio.run(asyncio.wait_for(_download(address), SECONDS))
    except TimeoutError:
        raise InputError(f"Cannot fetch {shown}: it took over {SECONDS:g} seconds.") from None
    except (httpx.HTTPError, httpx.InvalidURL, InputError) as error:
        raise InputError(f"Cannot fetch {shown}: {str(error) or type(error).__name__}") from None


async def _download(address: httpx.URL) -> bytes:
    async with httpx.AsyncClient(timeout=None, headers={"Accept-Encoding": "identity"}) as client:
        request = client.build_request("GET", address)
        # Redirects are followed here, since httpx would read their bodies without a limit.
        for _ in range(client.max_redirects):
            _authorize(request)
            response = await client.send(request, stream=True)
            if response.next_request is None:
                return await _read(response)
            await response.aclose()
            request = client.build_request("GET", _parse(str(response.next_request.url)))
    raise InputError("it redirects too many times.")


def _authorize(request: httpx.Request) -> None:
    """Add the token to a request, but only if it goes to the origin in DISSENT_URL."""
    token, home = (os.environ.get(name, "").strip() for name in ("DISSENT_TOKEN", "DISSENT_URL"))
    if token and home and _origin(request.url) == _origin(_parse(home)):
        if not (token.isascii() and token.isprintable()):
            raise InputError("DISSENT_TOKEN must be printable ASCII.")
        request.headers["Authorization"] = f"Bearer {token}"


async def _read(response: httpx.Response) -> bytes:
    if response.status_code == httpx.codes.UNAUTHORIZED:
        raise InputError(
            f"set DISSENT_TOKEN to the server's token, and DISSENT_URL to {_origin(response.url)}"
        )
    if not response.is_success:
        reason = httpx.codes.get_reason_phrase(response.status_code)
        raise InputError(f"the server answers {response.status_code} {reason}.")
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise InputError("it is a web page. Give the address of one failure, or of a case file.")
    body = bytearray()
    async for chunk in response.aiter_raw():  # The body is not decompressed, so the limit holds.
        body += chunk
        if len(body) > MAX_CASE_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_CASE_BYTES >> 20} MiB.")
    return bytes(body)


def _parse(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url.strip())
    except (httpx.InvalidURL, UnicodeError) as error:
        raise InputError(f"{url!r} is not a URL: {error}") from None
    if address.scheme not in ("http", "https") or not address.host:
        raise InputError(
            f"{url!r} is not a URL: it must start with http:// or https:// and a host."
        )
    if (address.port or 0) not in range(2**16):
        raise InputError(f"{url!r} is not a URL: its port is out of range.")
    return address


def _origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"
