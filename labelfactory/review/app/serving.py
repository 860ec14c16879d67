"""Running FiftyOne's server in this process, with our own pages and pictures beside it."""

import asyncio
import logging
import socket
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

from fiftyone.server.app import app
from fiftyone.server.events import set_port
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from labelfactory.core.errors import InputError
from labelfactory.review.app.permissions import script_without
from labelfactory.review.web.gate import EVENTS
from labelfactory.review.web.routes import Routes, jpeg_response
from labelfactory.review.web.serving import forwarding, serve_until_closed

# Gives a JPEG for a path that is on offer, and raises `KeyError` for any other.
Media = Callable[[str], bytes]
# The App opens with offers of its paid edition, until its own storage says that they have been seen.
_WITHOUT_ADVERTISEMENTS = 'localStorage["fiftyone-enterprise-tooltip-seen"] = true;'
_NOT_ITS_EDITOR = "To move or draw a box, press Edit."


def serve_app(
    listener: socket.socket,
    first_page: str,
    media: Media,
    announce: Callable[[str], None],
    pages: Sequence[Routes[Any]] = (),
    tick: Callable[[], object] = lambda: None,
) -> None:
    """Return when the person is done, as `serve_until_closed` does."""
    set_port(listener.getsockname()[1])
    # A tab left over from an earlier review session would fill the terminal with these. The App shows its own errors.
    logging.getLogger("strawberry.execution").disabled = True
    serve_until_closed(listener, _AppServer(_without_editor, media, first_page), pages, announce, tick)


async def _without_editor(scope: Scope, receive: Receive, send: Send) -> None:
    """FiftyOne's own editor saves late, and only to its database."""
    if scope.get("method") == "PATCH":
        await PlainTextResponse(_NOT_ITS_EDITOR, 403)(scope, receive, send)
    else:
        await (script_without(scope.get("path", ""), "canAnnotate", _NOT_ITS_EDITOR) or app)(scope, receive, send)


class _AppServer:
    def __init__(self, inner: ASGIApp, media: Media, first_page: str) -> None:
        self._inner, self._media, self._first_page = inner, media, first_page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        own = await self._own_response(Request(scope)) if scope["type"] == "http" else None
        await (own or self._inner)(
            scope, _repeating_disconnect(receive) if scope.get("path") == EVENTS else receive, send
        )

    async def _own_response(self, request: Request) -> Response | None:
        path = request.url.path
        if path == "/":
            return forwarding(self._first_page, _WITHOUT_ADVERTISEMENTS)
        # Each review session has a dataset of its own, so a tab that is reloaded from an earlier one is sent on.
        if path.startswith("/datasets/labelfactory-") and path != urlsplit(self._first_page).path:
            return RedirectResponse(self._first_page)
        if path.rstrip("/") != "/media":
            return None
        try:
            found = await run_in_threadpool(self._media, request.query_params["filepath"])
        except (KeyError, InputError):
            return PlainTextResponse("No such frame can be read.", 404)
        return jpeg_response(found)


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
