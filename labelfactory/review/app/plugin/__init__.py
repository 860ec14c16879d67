"""The entry point of the FiftyOne plugin, which FiftyOne loads by its path."""

from typing import Any


def register(plugin: Any) -> None:
    from labelfactory.review.app import buttons, controller, picker

    own = (
        buttons.FOR_REVIEW if controller.AppController.current else buttons.FOR_FRAMES if picker.Picker.current else ()
    )
    for button in own:
        plugin.register(button)
