"""A camera's address may be typed where something else was meant, and then be quoted in a message."""

import io
import re

# A camera's password may hold any character, and may also be in the path or the query. A path has lost one slash.
_STREAM_ADDRESS = re.compile(r"(rtsps?):/+(.*@)?([\w.:-]*)\S*", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=\w):/+[^\s/:]*:\S*@")


def without_passwords(text: str) -> str:
    return _LOGIN.sub("://", _STREAM_ADDRESS.sub(r"\1://\3", text))


class PasswordFilter(io.TextIOWrapper):
    """For standard error, to which libraries write their own usage errors, warnings and tracebacks."""

    def write(self, text: str, /) -> int:
        super().write(without_passwords(text))
        return len(text)
