"""The App for watching only: the server refuses every edit, and the page offers none."""

import json
import re
from functools import cache
from pathlib import Path

import fiftyone.server
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# The App reads from these by POST.
_READING_PATHS = {
    *("/aggregate", "/event", "/events", "/frames", "/graphql", "/tagging", "/values"),
    *("/video-labels/index", "/video-labels/window"),
}
# Operators run Python that may change anything, so none is listed.
_EMPTY_LISTINGS: dict[str, dict[str, list[object]]] = {
    "/operators": {"operators": [], "errors": []},
    "/operators/resolve-placements": {"placements": []},
}
# The other mutations only select and filter.
_SAVING_MUTATION = re.compile(rb"\b((create|update|delete)SavedView|setDatasetColorScheme|setSidebarGroups)\s*\(")
# The App has a read-only mode, but no setting for it: its permissions are constants in one of its scripts.
_PERMISSIONS = re.compile(r"(?:can\w+:\{enabled:!0,message:void 0\},)+readOnly:!1")
_EVERY = r"can\w+"


class ReadOnly:
    def __init__(self, app: ASGIApp, reason: str) -> None:
        """`reason` is shown on each control that would edit."""
        self._app, self._reason = app, reason

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        body = await request.body()
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await (self._own_response(request, body) or self._app)(scope, receive_again, send)

    def _own_response(self, request: Request, body: bytes) -> Response | None:
        path = request.url.path
        if request.method in ("GET", "HEAD"):
            return script_without(path, _EVERY, self._reason)
        if path in _EMPTY_LISTINGS:
            return JSONResponse(_EMPTY_LISTINGS[path])
        if request.method == "POST" and path in _READING_PATHS and not _SAVING_MUTATION.search(body):
            return None
        return PlainTextResponse(self._reason, 403)


def script_without(path: str, permissions: str, reason: str) -> Response | None:
    """The App's script at that path, if it holds the permissions, with those withdrawn whose names match."""
    if not (path.endswith(".js") and (script := _locked_scripts(permissions, reason).get(path.rpartition("/")[2]))):
        return None
    # An App with other permissions may use this port next, and must not get this script from the browser's cache.
    return Response(script, media_type="application/javascript", headers={"Cache-Control": "no-store"})


@cache
def _locked_scripts(permissions: str, reason: str) -> dict[str, str]:
    def withdrawn(match: re.Match[str]) -> str:
        given = rf"({permissions}:{{enabled:)!0,message:void 0"
        own = re.sub(given, lambda found: f"{found[1]}!1,message:{json.dumps(reason)}", match[0])
        return own.removesuffix("!1") + "!0" if permissions == _EVERY else own

    paths = (Path(fiftyone.server.__file__).parent / "static" / "assets").glob("*.js")
    scripts = ((path.name, path.read_text(encoding="utf-8")) for path in paths)
    return {name: _PERMISSIONS.sub(withdrawn, text) for name, text in scripts if _PERMISSIONS.search(text)}
