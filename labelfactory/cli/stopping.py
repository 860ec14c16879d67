"""Stopping a long command on Ctrl-C, or on the SIGTERM that a scheduler sends before it kills."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer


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


def stop_on_signals(stop: Callable[[], None]) -> None:
    """Ctrl-C or SIGTERM is how a camera's stream ends, so what is in hand is then finished."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop())
