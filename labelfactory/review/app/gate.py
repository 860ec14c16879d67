"""What stands between the browser and FiftyOne's server."""

import asyncio
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urlsplit

from fiftyone.server.events import get_state
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from labelfactory.core.errors import InputError
from labelfactory.review.app.documents import FIELD

# Gives a JPEG or a video for a path that is on offer, and raises `KeyError` for any other.
Media = Callable[[str], bytes | Path]
Respond = Callable[[Request], Awaitable[Response]]
SCREEN_PREFIX = "/labelfactory/"
_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")
# The App's page would otherwise fetch a font from another company.
_NOTHING_FROM_OUTSIDE = "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:"
# The App opens with offers of its paid edition, until its own storage says that they have been seen.
_WITHOUT_ADVERTISEMENTS = """<!doctype html><title>labelfactory</title><script>
localStorage["fiftyone-enterprise-tooltip-seen"] = localStorage["fo-annotate-video-ai-upsell-dismissed"] = true;
location.replace({});
</script>"""


class Gate:
    """Serves only the media on offer, refuses other sites and accounts, and notices when the last tab closes."""

    def __init__(
        self,
        app: ASGIApp,
        media: Media,
        first_page: str,
        before_edit: Callable[[str], None] | None,
        screen: Respond | None,
    ) -> None:
        """`before_edit` is given the label id of a crop that the editor is about to change.

        `screen` answers the review screen's requests.
        """
        self._before_edit, self._screen = before_edit, screen
        self._app, self._media, self._first_page = app, media, first_page
        self._tabs = 0
        self._last_closed: float | None = None

    @property
    def seconds_unwatched(self) -> float:
        """0 until a tab has been opened."""
        return 0 if self._tabs or self._last_closed is None else time.monotonic() - self._last_closed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] != "http":
            await send({"type": "websocket.close"})
        elif (response := await self._own_response(Request(scope, receive))) is not None:
            await response(scope, receive, send)
        else:
            await self._pass_on(scope, receive, send)

    async def _own_response(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        foreign = urlsplit(request.headers.get("origin", f"//{host}")).netloc != host
        if foreign or urlsplit(f"//{host}").hostname not in _LOCAL_NAMES:
            return PlainTextResponse("The App answers only its own page, at localhost.", 403)
        if request.client and not _is_own_account(request.client.port, request.scope["server"][1]):
            return PlainTextResponse(
                "The App answers only the account that opened it. Run `review open` yourself.", 403
            )
        path = request.url.path
        # Each review session has a dataset of its own, so a tab that is reloaded from an earlier one is sent on.
        if path == "/":
            return HTMLResponse(_WITHOUT_ADVERTISEMENTS.format(json.dumps(self._first_page)))
        if path.startswith("/datasets/labelfactory-") and path != urlsplit(self._first_page).path:
            return RedirectResponse(self._first_page)
        if self._screen and path.startswith(SCREEN_PREFIX):
            return await self._screen(request)
        if request.method == "PATCH" and _view_hides_boxes():
            return PlainTextResponse("Saving would delete the boxes that this view hides. Remove its filter.", 409)
        if (
            request.method == "PATCH"
            and self._before_edit
            and (crop := request.query_params.get("generated_sample_id"))
        ):
            await run_in_threadpool(self._before_edit, crop)
        if path.rstrip("/") != "/media":
            return None
        try:
            found = await run_in_threadpool(self._media, request.query_params["filepath"])
        except (KeyError, InputError):
            return PlainTextResponse("No such frame can be read.", 404)
        if isinstance(found, Path):
            return FileResponse(found)
        return Response(found, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = _NOTHING_FROM_OUTSIDE
                # A read-only App may use this port next, and its scripts differ.
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        # Each open tab holds one stream of events.
        is_tab = scope["path"] == "/events"
        self._tabs += is_tab
        try:
            await self._app(scope, _repeating_disconnect(receive) if is_tab else receive, with_policy)
        finally:
            if is_tab:
                self._tabs, self._last_closed = self._tabs - 1, time.monotonic()


def _repeating_disconnect(receive: Receive) -> Receive:
    """FiftyOne polls for a tab's closing by cancelling a wait, which can swallow the one message that tells of it."""
    has_body, closed = False, None

    async def repeating() -> Message:
        nonlocal has_body, closed
        if not has_body:
            message = await receive()
            has_body = not message.get("more_body")
            return message
        closed = closed or asyncio.ensure_future(receive())
        return await asyncio.shield(closed)

    return repeating


def _is_own_account(client_port: int, server_port: int) -> bool:
    """Every account of a machine can reach its loopback. Only Linux says whose connection is whose."""
    if sys.platform != "linux":
        return True
    for table in Path("/proc/net").glob("tcp*"):
        for line in table.read_text().splitlines()[1:]:
            _, local, remote, *_, user, _, inode = line.split()[:10]
            # A connection that is already closed has no inode, and is listed as root's.
            if local.endswith(f":{client_port:04X}") and remote.endswith(f":{server_port:04X}") and inode != "0":
                return int(user) in (0, os.geteuid())
    return False


def _view_hides_boxes() -> bool:
    view = get_state().view
    if view is None or view._is_patches:
        return False
    return any(path.split(".")[0] == FIELD for path in view._get_filtered_fields() or ())
