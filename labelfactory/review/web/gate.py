"""What stands between the browser and any server of ours."""

import os
import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from labelfactory.review.web.routes import Routes

# Each open tab keeps one request to this path open.
EVENTS = "/events"
_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")
# FiftyOne's page would otherwise fetch a font from another company.
_NOTHING_FROM_OUTSIDE = "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:"


class Activity:
    """Counts requests of some kind that are under way."""

    def __init__(self) -> None:
        self._under_way = 0
        self._last_ended: float | None = None

    @property
    def idle_s(self) -> float | None:
        """None until there has been one."""
        if self._under_way:
            return 0
        return None if self._last_ended is None else time.monotonic() - self._last_ended

    @contextmanager
    def counting(self) -> Iterator[None]:
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way, self._last_ended = self._under_way - 1, time.monotonic()


class Gate:
    """Answers only whoever has the token, and notices open tabs and edits on their way."""

    def __init__(self, app: ASGIApp, pages: Sequence[Routes[Any]]) -> None:
        """A request goes to the first of `pages` whose prefix it has, or else to `app`."""
        self._app, self._pages = app, pages
        self.token = secrets.token_urlsafe(24)
        self.tabs, self.saving = Activity(), Activity()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        elif refusal := self._refusal(request := Request(scope, receive)):
            await PlainTextResponse(refusal, 403)(scope, receive, send)
        else:
            page = next((own for own in self._pages if request.url.path.startswith(own.prefix)), None)
            with ExitStack() as stack:
                # A page that is still loading has only its other requests.
                if request.url.path == EVENTS or self.tabs.idle_s is not None:
                    stack.enter_context(self.tabs.counting())
                if request.method == "POST" and (page or request.url.path.startswith("/operators/execute")):
                    stack.enter_context(self.saving.counting())
                await (page or self._app)(scope, receive, self._with_headers(request, send))

    def _refusal(self, request: Request) -> str:
        host = request.headers.get("host", "")
        foreign = urlsplit(request.headers.get("origin", f"//{host}")).netloc != host
        if foreign or urlsplit(f"//{host}").hostname not in _LOCAL_NAMES:
            return "The App answers only its own page, at localhost."
        if request.client and not _is_own_account(request.client.port, request.scope["server"][1]):
            return "The App answers only the account that opened it. Run its command yourself."
        tokens = (request.query_params.get("token", ""), request.cookies.get(_cookie_name(request), ""))
        if not any(secrets.compare_digest(own.encode(errors="replace"), self.token.encode()) for own in tokens):
            return "Open the App at the address that its command printed, with the token at its end."
        return ""

    def _with_headers(self, request: Request, send: Send) -> Send:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = _NOTHING_FROM_OUTSIDE
                # Another App may use this port next, and its scripts differ.
                headers.setdefault("Cache-Control", "no-cache")
                if request.url.path == "/":
                    cookie = f"{_cookie_name(request)}={self.token}; HttpOnly; Path=/; SameSite=strict"
                    headers.append("Set-Cookie", cookie)
            await send(message)

        return sending


def _cookie_name(request: Request) -> str:
    """A browser shares its cookies among all ports, and several Apps may be open."""
    return f"labelfactory-{request.headers['host'].rpartition(':')[2]}"


def _is_own_account(client_port: int, server_port: int) -> bool:
    """On Linux, every account can read the token in the browser's command line, but connections have known owners."""
    if sys.platform != "linux":
        return True
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, remote, *_, user, _, inode = line.split()[:10]
            # A connection that is already closed has no inode, and is listed as root's.
            if local.endswith(f":{client_port:04X}") and remote.endswith(f":{server_port:04X}") and inode != "0":
                return int(user) in (0, os.geteuid())
    return False
