"""Finding, installing and running the MongoDB server that FiftyOne needs."""

import asyncio
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from labelfactory.core.errors import InputError

SETUP_COMMAND = "labelfactory review setup"
_OLDEST_VERSION = 6
_START_S, _EXIT_S = 60, 1
_QUOTED_CHARACTERS = 500
# The shell waits for its input to close, which it does however this process ends, and then stops the server.
_WATCHED = 'exec 3<&0; "$@" & server=$!; (read _ <&3; kill $server 2>/dev/null) & wait $server'
# The exit code of a server whose folder another still holds.
_FOLDER_IN_USE = 100


def _own_prefix() -> Path:
    return Path(sys.prefix) / "mongodb"


def find_mongod() -> Path | None:
    """The one that set-up installed, FiftyOne's own, or one on the PATH: the first that runs and is new enough."""
    spec = importlib.util.find_spec("fiftyone")
    bundled = [Path(folder, "db", "bin") for folder in (spec and spec.submodule_search_locations) or []]
    for folder in [_own_prefix() / "bin", *bundled, *map(Path, os.get_exec_path())]:
        if program := shutil.which("mongod", path=folder):
            with suppress(OSError, subprocess.SubprocessError):
                answer = subprocess.run([program, "--version"], capture_output=True, timeout=_START_S, check=True)
                if (version := re.search(rb"db version v(\d+)", answer.stdout)) and int(version[1]) >= _OLDEST_VERSION:
                    return Path(program)
    return None


def require_mongod() -> Path:
    if (program := find_mongod()) is None:
        raise InputError(
            f"The App needs MongoDB {_OLDEST_VERSION} or later, and none here can start. "
            f"Install it with:\n  {SETUP_COMMAND}\nOr name your own server in FIFTYONE_DATABASE_URI."
        )
    return program


def install_mongod() -> Path:
    """Install conda-forge's build inside this Python environment."""
    import rattler

    async def install(cache: Path) -> None:
        wanted, machine = [f"mongodb >={_OLDEST_VERSION},<9"], rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], wanted, virtual_packages=machine)
        await rattler.install(records, _own_prefix(), cache_dir=cache, show_progress=False)

    shutil.rmtree(_own_prefix(), ignore_errors=True)
    try:
        with tempfile.TemporaryDirectory() as cache:
            asyncio.run(install(Path(cache)))
    except Exception as error:  # Rattler's errors share no base class.
        raise InputError(
            f"MongoDB could not be installed from conda-forge: {error}\n"
            "Put a mongod on the PATH, or name your own server in FIFTYONE_DATABASE_URI."
        ) from None
    if (program := find_mongod()) is None:
        raise InputError(
            "conda-forge's MongoDB does not run on this machine. Name your own server in FIFTYONE_DATABASE_URI."
        )
    return program


@contextmanager
def local_server(folder: Path) -> Iterator[str]:
    """Serve the database in `folder` and yield its URI. It has no port, only a socket that is this user's alone."""
    program = require_mongod()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir="/tmp") as private:  # A socket's path must be short.
        socket = Path(private, "mongod.sock")
        options = [
            "--dbpath",
            str(folder),
            "--bind_ip",
            str(socket),
            "--nounixsocket",
            "--wiredTigerCacheSizeGB",
            "0.5",
        ]
        log = folder.with_suffix(".log")
        with _started([program, *options], socket, log) as process:
            try:
                # With `journal`, an edit is on the disk before the App is told that it is saved.
                yield f"mongodb://{quote(str(socket), safe='')}/?journal=true&serverSelectionTimeoutMS=10000"
            except Exception as error:
                # FiftyOne and its libraries each have their own errors for a server that has gone.
                if isinstance(error, InputError) or not _has_ended(process):
                    raise
                raise InputError(
                    f"MongoDB, the App's database, stopped{_cause_in(log)}\n"
                    f"Run the command again. If it keeps stopping, replace it with:\n  {SETUP_COMMAND} --again"
                ) from None


def _has_ended(process: "subprocess.Popen[bytes]") -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(_EXIT_S)
    return process.returncode is not None


def _cause_in(log: Path) -> str:
    """The log may lie in a temporary folder, so the message quotes it."""
    lines = log.read_text(errors="replace").strip().splitlines()
    errors = [line for line in lines if re.search(r'"s":"[EF]"', line)]
    # The server's own lines are JSON. Others come from the shell or the loader.
    said = errors[:1] or [line for line in lines if not line.startswith("{")][-1:]
    return f". Its log says: {said[0][:_QUOTED_CHARACTERS]}" if said else ", and its log gives no cause."


def _started(command: list[str | Path], socket: Path, log: Path) -> "subprocess.Popen[bytes]":
    """Leaving the result as a context closes its input, and waits for the server to stop."""
    deadline = time.monotonic() + _START_S
    while True:
        with log.open("wb") as output:
            # In a session of its own, so that Ctrl-C leaves it running for the last verdicts to be read.
            process = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHED, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        while process.poll() is None and time.monotonic() < deadline:
            if socket.exists():
                return process
            time.sleep(0.05)
        process.communicate()
        # After a kill, the last server may still be stopping.
        in_use = process.returncode == _FOLDER_IN_USE and b"DBPathInUse" in log.read_bytes()
        if not in_use or time.monotonic() > deadline:
            raise InputError(
                f"MongoDB did not start{_cause_in(log)}\nIf the program is at fault, replace it with:\n"
                f"  {SETUP_COMMAND} --again"
            )
        time.sleep(0.5)
