"""Running a server in this process, until the person is done."""

import asyncio
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from hypercorn.asyncio import serve
from hypercorn.config import Config
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from labelfactory.review.web.gate import EVENTS, Gate
from labelfactory.review.web.routes import Routes

_TICK_S = 1
# Long enough for a page to reload.
_CLOSED_AFTER_S = 10
# A page may have several verdicts still to send.
_LONGEST_SAVE_S, _SAVED_AFTER_S = 15, 0.5


def serve_until_closed(
    listener: socket.socket,
    app: ASGIApp,
    pages: Sequence[Routes[Any]],
    announce: Callable[[str], None],
    tick: Callable[[], object] = lambda: None,
) -> None:
    """Call `tick` every second. Return when the last tab has closed, or on a signal once the tabs have saved.

    `announce` is given the address, which holds the token. A second signal ends the wait for the tabs.
    """
    gate, port, config = Gate(app, pages), listener.getsockname()[1], Config()
    config.bind, config.errorlog, config.graceful_timeout = [f"fd://{os.dup(listener.fileno())}"], None, 1

    async def until_done() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, stop.set)
        await asyncio.to_thread(announce, f"http://localhost:{port}/?token={gate.token}")
        while not stop.is_set() and (gate.tabs.idle_s or 0) < _CLOSED_AFTER_S:
            await asyncio.to_thread(tick)
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _TICK_S)
        stop.clear()
        await _until_saved(gate, stop)
        # Streams of events are cut off from here on, and asyncio would print a traceback for each.
        loop.set_exception_handler(lambda *_: None)

    try:
        asyncio.run(serve(gate, config, shutdown_trigger=until_done))  # type: ignore[arg-type]
    except* OSError as errors:
        raise errors.exceptions[0] from None  # Such as a full disk, which has a message of its own.


def serve_page(listener: socket.socket, page: Routes[Any], announce: Callable[[str], None]) -> None:
    """Serve one page with no App around it. It is the file index.html among its routes."""

    async def held(request: Request) -> Response:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        return Response()

    first = Route("/", lambda _: forwarding(f"{page.prefix}index.html"))
    serve_until_closed(listener, Starlette(routes=[first, Route(EVENTS, held)]), [page], announce)


def forwarding(path: str, script: str = "") -> HTMLResponse:
    """A redirect would lose the gate's strict cookie where the address was opened from another site."""
    return HTMLResponse(
        f"<!doctype html><title>labelfactory</title><script>{script}location.replace({path!r})</script>"
    )


async def _until_saved(gate: Gate, stop: asyncio.Event) -> None:
    deadline = time.monotonic() + _LONGEST_SAVE_S
    while gate.tabs.idle_s == 0 and not stop.is_set() and time.monotonic() < deadline:
        await asyncio.sleep(_SAVED_AFTER_S)  # First, since word of an edit may still be on its way.
        if (idle_s := gate.saving.idle_s) is None or idle_s >= _SAVED_AFTER_S:
            return
