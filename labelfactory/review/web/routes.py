"""A page's side in the server: its files, and the functions that answer its requests."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from labelfactory.core.errors import InputError

Asked = TypeVar("Asked", bound=BaseModel)

SHARED_FILES = Path(__file__).parent / "static"
# The App's page frames only what has its own embedder policy. No other site may frame these pages.
_FRAMED_BY_THE_APP = {"Cross-Origin-Embedder-Policy": "credentialless", "X-Frame-Options": "SAMEORIGIN"}
_SCRIPT = {".js": "text/javascript"}


class Routes(Generic[Asked]):
    """An ASGI app for the paths under `prefix`. An `InputError` reaches the page as its message, with status 409."""

    def __init__(
        self,
        prefix: str,
        asked: type[Asked],
        routes: Mapping[str, Callable[[Asked], object]],
        folders: Sequence[Path] = (),
    ) -> None:
        """A route's key is such as 'GET state'. It is given the query or the JSON body, and returns JSON or a response.

        The files in `folders` are served by their names.
        """
        self.prefix, self._asked, self._routes = prefix, asked, routes
        self._files = {f"GET {path.name}": path for folder in folders for path in folder.iterdir()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._respond(Request(scope, receive))
        response.headers.update(_FRAMED_BY_THE_APP)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        name = f"{request.method} {request.url.path.removeprefix(self.prefix)}"
        if path := self._files.get(name):
            return FileResponse(path, media_type=_SCRIPT.get(path.suffix))
        if (route := self._routes.get(name)) is None:
            return PlainTextResponse("There is no such page.", 404)
        try:
            if request.method == "GET":
                asked = self._asked.model_validate(dict(request.query_params))
            else:
                asked = self._asked.model_validate_json(await request.body())
            answer = await run_in_threadpool(route, asked)
        except (InputError, ValidationError, OSError) as error:
            return PlainTextResponse(str(error).encode(errors="replace"), 409)
        return answer if isinstance(answer, Response) else JSONResponse(answer, headers={"Cache-Control": "no-store"})


def jpeg_response(content: bytes) -> Response:
    return Response(content, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=600"})
