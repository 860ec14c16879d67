"""Stopping a long command on Ctrl-C, or on the SIGTERM that a scheduler sends before it kills."""

import signal
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import takewhile
from typing import TypeVar

import typer

Item = TypeVar("Item")


class _Terminated(KeyboardInterrupt):
    """Libraries that tidy up after Ctrl-C do so after this too."""


def _terminate(*_: object) -> None:
    raise _Terminated


@contextmanager
def resumable(kept: str = "Finished work") -> Iterator[None]:
    from labelfactory.cli.console import say

    signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except KeyboardInterrupt as stop:
        say(f"Stopped. {kept} is kept: run the same command again to resume.")
        raise typer.Exit(128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT)) from None


def until_stopped(items: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """End the items at Ctrl-C or SIGTERM, which is how a camera's stream ends, so that what is in hand is finished."""
    stopped = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())

    def taken() -> Generator[Item, None, None]:
        with closing(items):
            yield from takewhile(lambda _: not stopped.is_set(), items)

    return taken()
