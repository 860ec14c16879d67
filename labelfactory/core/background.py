"""Long work beside a server, in a process of its own, so that it cannot hold the server's interpreter."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

_NICENESS = 5


class Background:
    """Runs `work(connection)`, which must be picklable. The process ends with this one, even if this one is killed."""

    def __init__(self, work: Callable[[Connection], None], receive: Callable[[Any], None]) -> None:
        """`receive` is called on a thread with each message of the work's, and with None once the process has ended."""
        self._connection, theirs = Pipe()
        with theirs:
            # In a group of its own, so that Ctrl-C reaches only the server, which then stops it.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                process_group=0,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
        self._sending = threading.Lock()
        self.send(work)
        self._listener = threading.Thread(target=self._listen, args=(receive,), daemon=True)
        self._listener.start()

    def send(self, message: object) -> None:
        """A process that has ended ignores it."""
        with self._sending, suppress(OSError):
            self._connection.send(message)

    def stop(self) -> None:
        self._process.kill()
        self._listener.join()

    def _listen(self, receive: Callable[[Any], None]) -> None:
        with self._process, self._connection, suppress(EOFError, OSError):
            while True:
                receive(self._connection.recv())
        receive(None)


def give_way() -> None:
    """Let whatever a person waits for go first. On Linux, it holds only for this thread and those that it starts."""
    os.nice(_NICENESS)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with Connection(int(sys.argv[1])) as parent, suppress(EOFError, ConnectionError):
        parent.recv()(parent)
