"""Withdrawing one of the App's permissions, so that its page does not offer what the server would refuse."""

import json
import re
from functools import cache
from pathlib import Path

import fiftyone.server
from starlette.responses import Response

# The App has no setting for its permissions: they are constants in one of its scripts.
_PERMISSIONS = re.compile(r"(?:can\w+:\{enabled:!0,message:void 0\},)+readOnly:!1")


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
        return re.sub(given, lambda found: f"{found[1]}!1,message:{json.dumps(reason)}", match[0])

    paths = (Path(fiftyone.server.__file__).parent / "static" / "assets").glob("*.js")
    scripts = ((path.name, path.read_text(encoding="utf-8")) for path in paths)
    return {name: _PERMISSIONS.sub(withdrawn, text) for name, text in scripts if _PERMISSIONS.search(text)}
