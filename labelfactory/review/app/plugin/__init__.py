"""The entry point of the FiftyOne plugin, which FiftyOne loads by its path."""

from typing import Any


def register(plugin: Any) -> None:
    from labelfactory.review.app import buttons, controller

    for button in buttons.BUTTONS if controller.AppController.current else ():
        plugin.register(button)
