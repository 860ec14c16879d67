"""Telling the user where the App is, and how to reach it from another machine."""

import os
import shlex
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable
from urllib.parse import urlsplit

from labelfactory.cli.console import say


def announcer(open_browser: bool, hint: str) -> Callable[[str], None]:
    def announce(address: str) -> None:
        port = urlsplit(address).port
        say(f"The App is at {address}")
        if _is_remote():
            user = os.environ.get("USER")
            machine = shlex.quote(f"{user}@{socket.gethostname()}" if user else socket.gethostname())
            say("It listens on this machine only. From your own, run this first:")
            say(f"  ssh -N -L {port}:127.0.0.1:{port} {machine}")
        elif open_browser:
            # Some browsers' commands return only when the window closes.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        say(f"{hint}\nWhen you are done, close the tab or press Ctrl-C.")

    return announce


def _is_remote() -> bool:
    has_screen = sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY", "WSL_DISTRO_NAME"} & set(os.environ))
    return "SSH_CONNECTION" in os.environ or not has_screen
