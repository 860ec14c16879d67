"""`steps open`: the timeline editor's side in the server."""

import logging
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, FiniteFloat
from starlette.responses import FileResponse, Response
from starlette.types import Receive, Scope, Send

from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.steps import Step
from labelfactory.review.web.listening import listen
from labelfactory.review.web.routes import SHARED_FILES, Routes
from labelfactory.review.web.serving import serve_page
from labelfactory.station.editor.assistant import Assistant
from labelfactory.station.editor.playing import Player
from labelfactory.station.editor.table import EditedTable

PREFIX = "/labelfactory/timeline/"
_PIECE_BYTES = 4 << 20


class _InPieces(FileResponse):
    """A browser asks for all the rest of a video, and hangs up when it has enough. The rest would still be read."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        if start := re.fullmatch(rb"bytes=(\d{1,18})-", headers.get(b"range", b"")):
            headers[b"range"] += b"%d" % (int(start[1]) + _PIECE_BYTES - 1)
        await super().__call__({**scope, "headers": list(headers.items())}, receive, send)


def _is_news(record: logging.LogRecord) -> bool:
    """asyncio warns of each write to a browser that has hung up."""
    return record.msg != "socket.send() raised exception."


class _Row(BaseModel):
    start_s: FiniteFloat = Field(ge=0)
    end_s: FiniteFloat
    label: str
    subject: str = ""
    product: str = ""
    confidence: FiniteFloat | None = None
    doubt: str = ""


class _Asked(BaseModel):
    video: str = ""
    time_s: FiniteFloat = 0
    rows: list[_Row] = []
    revision: str = ""
    page: str = Field("", max_length=100)
    number: int = 0


def edit_steps(
    path: Path,
    media: Path,
    announce: Callable[[str], None],
    port: int | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> EditedTable:
    """Return when the person is done. `announce` is given the address once the editor answers."""
    table = EditedTable(path, media)
    logging.getLogger("asyncio").addFilter(_is_news)
    with (
        listen(port) as listener,
        tempfile.TemporaryDirectory(prefix="labelfactory-") as scratch,
        Assistant(table, device, progress) as assistant,
    ):
        server = _Server(table, assistant, player := Player(Path(scratch), progress))
        routes: dict[str, Callable[[_Asked], object]] = {
            "GET table": server.table,
            "GET news": server.news,
            "GET filled": server.filled,
            "GET rate": lambda asked: server.playable(asked)[1],
            "GET video": server.video,
            "POST save": server.save,
            "POST fill": server.fill,
        }
        try:
            serve_page(
                listener, Routes(PREFIX, _Asked, routes, [SHARED_FILES, Path(__file__).parent / "static"]), announce
            )
        finally:
            player.closed.set()
    return table


def _row(step: Step) -> dict[str, Any]:
    return {name: getattr(step, name) for name in _Row.model_fields}


class _Server:
    def __init__(self, table: EditedTable, assistant: Assistant, player: Player) -> None:
        self._table, self._assistant, self._player = table, assistant, player

    def table(self, _: _Asked) -> dict[str, Any]:
        with (table := self._table).lock:
            table.refresh()
            videos = [
                {"name": name, "kept": [*map(_row, rows)], "revision": table.revision(name)}
                for name, rows in table.kept.items()
            ]
            return {"store": fingerprint(str(table.path.absolute())), "name": table.path.name, "videos": videos}

    def news(self, _: _Asked) -> dict[str, Any]:
        assistant, typical = self._assistant, self._assistant.typical
        with self._table.lock:
            return {
                "doing": assistant.doing,
                "problem": assistant.problem,
                "typical": typical and _row(typical) | {"video": typical.video},
                "order": [step.label for step in self._table.cycle_rows()],
                "fills": self._table.fills,
            }

    def filled(self, _: _Asked) -> list[list[dict[str, Any]]]:
        with self._table.lock:
            return [[*map(_row, self._table.filled(name))] for name in self._table.videos]

    def playable(self, asked: _Asked) -> tuple[Path, float]:
        if asked.video not in self._table.videos:
            raise InputError(f"{asked.video} is not among the videos that are open.")
        return self._player.playable(self._table.videos[asked.video])

    def video(self, asked: _Asked) -> Response:
        return _InPieces(self.playable(asked)[0])

    def save(self, asked: _Asked) -> dict[str, str]:
        rows = [Step(asked.video, **dict(row)) for row in asked.rows]
        revision = self._table.save(asked.video, rows, asked.revision, asked.page, asked.number)
        self._assistant.fill_soon()
        return {"revision": revision}

    def fill(self, asked: _Asked) -> list[str]:
        rows = self._table.choose_cycle(asked.video, asked.time_s)
        self._assistant.fill_soon()
        return [step.label for step in rows]
