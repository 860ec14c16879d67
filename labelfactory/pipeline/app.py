"""`review open`: a run in the FiftyOne App."""

from collections.abc import Callable

from labelfactory.core.progress import SILENT, Progress
from labelfactory.pipeline.learning import Need, decisions_of
from labelfactory.pipeline.refitting import BackgroundLearner
from labelfactory.review.app.launching import connected, require_database
from labelfactory.review.app.sessions import DATABASE_FOLDER, new_session_folder, pull_all
from labelfactory.review.editor.assistant import Assistant
from labelfactory.review.issuing import require_size
from labelfactory.review.pictures import Pictures
from labelfactory.review.recording import reviewer_name
from labelfactory.review.web.listening import listen
from labelfactory.run.folder import Run


def review_in_app(
    run: Run,
    announce: Callable[[str], None],
    size: int = 50,
    reviewer: str | None = None,
    port: int | None = None,
    progress: Progress = SILENT,
    in_editor: bool = False,
) -> int:
    """Return how many verdicts and marks were logged. `announce` is given the address once the App answers.

    With `in_editor`, it opens on the frames to label next, and not on the queue.
    """
    name = reviewer_name(reviewer)
    require_size(size)
    decisions_of(run, Need.SEEN, progress)
    with listen(port) as listener, BackgroundLearner(run, progress) as learner:
        require_database()
        # These import FiftyOne, which by now has its settings.
        from labelfactory.review.app.controller import AppController
        from labelfactory.review.app.loading import EDITOR_WORKSPACE, WORKSPACE
        from labelfactory.review.app.screen_server import ScreenServer
        from labelfactory.review.app.serving import serve_app
        from labelfactory.review.app.views import FIRST_VIEW_SLUG
        from labelfactory.review.editor.server import editor_routes

        pull_all(run, progress, wait_for_open=False)
        decisions = decisions_of(run, Need.SEEN if learner.is_refit_due() else Need.REVIEW, progress)
        with (
            new_session_folder(run) as folder,
            connected(folder / DATABASE_FOLDER),
            run.footage() as footage,
            Assistant(footage, decisions.job.recipe) as assistant,
        ):
            pictures = Pictures(footage)
            controller = AppController(run, folder, name, size, pictures, learner, assistant, progress)
            AppController.current, editing = controller, controller.editing
            if len(controller.frames) < (total := decisions.counts.total.frames):
                progress.say(
                    f"Loaded {len(controller.frames):,} of {total:,} frames: the queues', and a spread of the rest."
                )
            workspace = EDITOR_WORKSPACE if in_editor else WORKSPACE
            first_page = f"/datasets/{controller.dataset.name}?view={FIRST_VIEW_SLUG}&workspace={workspace}"
            pages = editor_routes(editing.editor, pictures, editing), ScreenServer(run, controller, pictures).routes
            serve_app(listener, first_page, pictures.jpeg, announce, pages, controller.save)
            controller.save(everything=True)
            controller.dataset.delete()
    return controller.logged
