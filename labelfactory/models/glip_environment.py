"""Starting GLIP's own Python. It imports no torch, so that a job can check that Python before any other work."""

import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from labelfactory.core.errors import InputError
from labelfactory.core.recipe import ProposerSettings

_WORKER = Path(__file__).with_name("proposers") / "glip_worker.py"
_HELP = "Set `proposer.python` in the recipe to the Python of an environment with mmdet; docs/models.md has the steps."
_IMPORTS_WITHIN_S = 300


def require_glip(settings: ProposerSettings) -> None:
    """Check all that can be checked without loading the model."""
    with tempfile.TemporaryFile() as log, start_worker(settings, [], log) as process:
        try:
            said, _ = process.communicate(timeout=_IMPORTS_WITHIN_S)
        except subprocess.TimeoutExpired:
            process.kill()
            raise InputError(f"GLIP's Python did not import mmdet within {_IMPORTS_WITHIN_S} s. {_HELP}") from None
        if process.returncode or b"{}" not in said.splitlines():
            raise failure(process.returncode, log)
    if settings.weights and "://" not in settings.weights and not Path(settings.weights).is_file():
        raise InputError(f"GLIP's weights, {settings.weights}, are not a file. Check `proposer.weights` in the recipe.")


def start_worker(settings: ProposerSettings, arguments: Sequence[str], log: IO[bytes]) -> "subprocess.Popen[bytes]":
    if not settings.python:
        raise InputError(f"GLIP runs in an environment of its own. {_HELP}")
    # Isolated, so that the worker's neighbours in its folder cannot shadow its imports.
    command = [settings.python, "-I", str(_WORKER), *arguments]
    try:
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
    except OSError as error:
        raise InputError(f"GLIP's Python, {settings.python}, cannot be run ({error.strerror}). {_HELP}") from None


def failure(code: int | None, log: IO[bytes]) -> InputError:
    if code and code < 0:
        cause = "It may have run out of memory. " * (code == -signal.SIGKILL)
        return InputError(
            f"GLIP's process was ended by signal {-code}. {cause}Run the command again to go on.\n{_HELP}"
        )
    log.seek(0)
    last_words = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    return InputError(f"GLIP's process stopped: {last_words or 'it gave no answer.'}\n{_HELP}")
