"""Running FiftyOne's server in this process, until the reviewer is done."""

import asyncio
import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from fiftyone.server.app import app
from fiftyone.server.events import set_port
from hypercorn.asyncio import serve
from hypercorn.config import Config

from labelfactory.review.app.gate import Gate, Media, Respond
from labelfactory.review.app.read_only import ReadOnly

SAVE_EVERY_S = 1
# Long enough for a page to reload.
_CLOSED_AFTER_S = 10
# The editor saves every three seconds, and a save can be refused. The review screen sends its verdicts one by one.
_LONGEST_SAVE_S, _SAVED_AFTER_S = 15, 0.5


def serve_app(
    listener: socket.socket,
    first_page: str,
    media: Media,
    save: Callable[[], object],
    announce: Callable[[str], None],
    before_edit: Callable[[str], None] | None = None,
    read_only_reason: str | None = None,
    screen: Respond | None = None,
) -> None:
    """Call `save` every second. Return when the last tab has closed, or on a signal once the tabs have saved.

    `announce` is given the address, which holds the token. A second signal ends the wait for the tabs.
    """
    gate = Gate(ReadOnly(app, read_only_reason) if read_only_reason else app, media, first_page, before_edit, screen)
    port, config = listener.getsockname()[1], Config()
    set_port(port)
    # A tab left over from an earlier review session would fill the terminal with these. The App shows its own errors.
    logging.getLogger("strawberry.execution").disabled = True
    config.bind, config.errorlog, config.graceful_timeout = [f"fd://{os.dup(listener.fileno())}"], None, 1

    async def until_done() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, stop.set)
        await asyncio.to_thread(announce, f"http://localhost:{port}/?token={gate.token}")
        while not stop.is_set() and (gate.tabs.idle_s or 0) < _CLOSED_AFTER_S:
            await asyncio.to_thread(save)
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), SAVE_EVERY_S)
        stop.clear()
        await _until_saved(gate, stop)
        # Streams of events are cut off from here on, and asyncio would print a traceback for each.
        loop.set_exception_handler(lambda *_: None)

    try:
        asyncio.run(serve(gate, config, shutdown_trigger=until_done))  # type: ignore[arg-type]
    except* OSError as errors:
        raise errors.exceptions[0] from None  # Such as a full disk, which has a message of its own.


async def _until_saved(gate: Gate, stop: asyncio.Event) -> None:
    deadline = time.monotonic() + _LONGEST_SAVE_S
    while gate.tabs.idle_s == 0 and not stop.is_set() and time.monotonic() < deadline:
        await asyncio.sleep(_SAVED_AFTER_S)  # First, since word of an edit may still be on its way.
        if (idle_s := gate.saving.idle_s) is None or idle_s >= _SAVED_AFTER_S:
            return
