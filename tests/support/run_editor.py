"""Serves the editor on a run, with neither the App nor a model. Its arguments are the run and a port."""

import sys
from functools import partial

from labelfactory.cli.announcing import announcer
from labelfactory.pipeline.added_classes import add_class
from labelfactory.review.editor.editor import Editor
from labelfactory.review.editor.run_store import RunStore
from labelfactory.review.editor.suggestions import Suggestions
from labelfactory.review.pictures import Pictures
from labelfactory.run.folder import Run


def editor_on(run, reviewer="first", assistant=None):
    store = RunStore(run, reviewer, partial(add_class, run), lambda *_: None)
    editor = Editor(store, Suggestions(store, assistant))
    editor.lists()
    store.choose((source.digest, frame.index) for source, frame in run.decisions().frames())
    return editor


if __name__ == "__main__":
    from labelfactory.review.editor.server import editor_routes
    from labelfactory.review.web.listening import listen
    from labelfactory.review.web.serving import serve_page

    run = Run.open(sys.argv[1])
    with listen(int(sys.argv[2]) or None) as listener, run.footage() as footage:
        serve_page(listener, editor_routes(editor_on(run), Pictures(footage)), announcer(False, ""))
