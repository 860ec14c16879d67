"""What stands between the browser and FiftyOne's server."""

import asyncio
import json
import os
import secrets
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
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
# A page keeps a request to this open for as long as it has an edit to save.
_UNSAVED = "/unsaved"
_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1")
# The App's page would otherwise fetch a font from another company.
_NOTHING_FROM_OUTSIDE = "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:"
# The App opens with offers of its paid edition, until its own storage says that they have been seen.
_WITHOUT_ADVERTISEMENTS = """<!doctype html><title>labelfactory</title><script>
localStorage["fiftyone-enterprise-tooltip-seen"] = localStorage["fo-annotate-video-ai-upsell-dismissed"] = true;
location.replace({});
</script>"""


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
    """Serves only the media on offer, and only to whoever has the token. It notices open tabs and unsaved work."""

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
            with ExitStack() as stack:
                for activity in self._activities_of(request):
                    stack.enter_context(activity.counting())
                await (await self._own_response(request) or self._pass_on)(scope, receive, send)

    def _activities_of(self, request: Request) -> Iterator[Activity]:
        path = request.url.path
        # Each open tab holds one stream of events. A page that is still loading has only its other requests.
        if path == "/events" or self.tabs.idle_s is not None:
            yield self.tabs
        is_verdict = request.method == "POST" and path.startswith((SCREEN_PREFIX, "/operators/execute"))
        if is_verdict or request.method == "PATCH" or path == _UNSAVED:
            yield self.saving

    def _refusal(self, request: Request) -> str:
        host = request.headers.get("host", "")
        foreign = urlsplit(request.headers.get("origin", f"//{host}")).netloc != host
        if foreign or urlsplit(f"//{host}").hostname not in _LOCAL_NAMES:
            return "The App answers only its own page, at localhost."
        if request.client and not _is_own_account(request.client.port, request.scope["server"][1]):
            return "The App answers only the account that opened it. Run `review open` yourself."
        tokens = (request.query_params.get("token", ""), request.cookies.get(_cookie_name(request), ""))
        if not any(secrets.compare_digest(own.encode(errors="replace"), self.token.encode()) for own in tokens):
            return "Open the App at the address that its command printed, with the token at its end."
        return ""

    async def _own_response(self, request: Request) -> Response | None:
        path = request.url.path
        if path == "/":
            page = HTMLResponse(_WITHOUT_ADVERTISEMENTS.format(json.dumps(self._first_page)))
            page.set_cookie(_cookie_name(request), self.token, httponly=True, samesite="strict")
            return page
        if path == _UNSAVED:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            return Response()
        # Each review session has a dataset of its own, so a tab that is reloaded from an earlier one is sent on.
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

        await self._app(scope, _repeating_disconnect(receive) if scope["path"] == "/events" else receive, with_policy)


def _cookie_name(request: Request) -> str:
    """A browser shares its cookies among all ports, and several Apps may be open."""
    return f"labelfactory-{request.headers['host'].rpartition(':')[2]}"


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


def _view_hides_boxes() -> bool:
    view = get_state().view
    if view is None or view._is_patches:
        return False
    return any(path.split(".")[0] == FIELD for path in view._get_filtered_fields() or ())
