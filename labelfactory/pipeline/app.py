"""The commands that open the FiftyOne App: to review a run, to draw templates, and to watch steps."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.outputs import require_folder
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import load_recipe
from labelfactory.core.steps import read_steps
from labelfactory.labeling.templates.cutting import check_folder_name
from labelfactory.labeling.templates.folder import LOOK_ALIKE_FOLDER, holds_frames
from labelfactory.media.catalogue import Catalogue
from labelfactory.media.photos import PHOTO_SUFFIXES
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import find_media, is_clutter, walk
from labelfactory.media.video import VIDEO_SUFFIXES
from labelfactory.pipeline.learning import Need, decisions_of
from labelfactory.pipeline.refitting import BackgroundLearner
from labelfactory.review.app.launching import connected, listen, require_database
from labelfactory.review.app.pictures import Pictures
from labelfactory.review.app.sessions import DATABASE_FOLDER, new_session_folder, pull_all
from labelfactory.review.issuing import require_size
from labelfactory.review.recording import reviewer_name
from labelfactory.review.varied import varied_frames
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage, take_in
from labelfactory.run.frames import Frame
from labelfactory.run.job import Source

if TYPE_CHECKING:
    from labelfactory.review.suggesting import Suggester

_READ_FOR_EACH_SHOWN = 4


def review_in_app(
    run: Run,
    announce: Callable[[str], None],
    size: int = 50,
    reviewer: str | None = None,
    port: int | None = None,
    progress: Progress = SILENT,
) -> int:
    """Return how many verdicts and marks were logged. `announce` is given the address once the App answers."""
    name = reviewer_name(reviewer)
    require_size(size)
    decisions_of(run, Need.SEEN, progress)
    with listen(port) as listener, BackgroundLearner(run, progress) as learner:
        require_database()
        # These import FiftyOne, which by now has its settings.
        from labelfactory.review.app.controller import AppController
        from labelfactory.review.app.loading import WORKSPACE
        from labelfactory.review.app.screen_server import ScreenServer
        from labelfactory.review.app.serving import serve_app
        from labelfactory.review.app.views import FIRST_VIEW_SLUG

        pull_all(run, progress, wait_for_open=False)
        total = decisions_of(run, Need.SEEN if learner.is_refit_due() else Need.REVIEW, progress).counts.total.frames
        with new_session_folder(run) as folder, connected(folder / DATABASE_FOLDER), run.footage() as footage:
            pictures = Pictures(footage)
            controller = AppController.current = AppController(run, folder, name, size, pictures, learner, progress)
            if len(controller.frames) < total:
                progress.say(
                    f"Loaded {len(controller.frames):,} of {total:,} frames: the queues', and a spread of the rest."
                )
            first_page = f"/datasets/{controller.dataset.name}?view={FIRST_VIEW_SLUG}&workspace={WORKSPACE}"
            screen = ScreenServer(run, controller, pictures).respond
            serve_app(
                listener, first_page, pictures.jpeg, controller.save, announce, controller.before_edit, screen=screen
            )
            controller.save(everything=True)
            controller.dataset.delete()
    return controller.logged


def pick_templates(
    media: Sequence[Path],
    out: Path,
    classes: Sequence[str],
    announce: Callable[[str], None],
    frames: int = 24,
    port: int | None = None,
    progress: Progress = SILENT,
    suggests: bool = True,
) -> tuple[set[Path], int]:
    """Return the crops that `out` has from drawn boxes, and how many of its frames are complete."""
    names, files = _classes_to_draw(classes, out), find_media(media, skip=[out])
    with listen(port) as listener, tempfile.TemporaryDirectory(prefix="labelfactory-") as folder:
        require_database()
        # These import FiftyOne, which by now has its settings.
        from labelfactory.review.app.picker import Picker
        from labelfactory.review.app.serving import serve_app

        scratch = Path(folder)
        sources = take_in(files, {}, scratch, [], progress)
        for source in sources:
            if source.problem:
                progress.say(f"Not read in full: {source.name}: {source.problem}.")
        with Footage(scratch) as footage:
            selection = footage.select(sources, Sampling(fps=None, sample=frames * _READ_FOR_EACH_SHOWN))
            offered, pictures = varied_frames(footage, selection, frames, progress), Pictures(footage)
            suggester = _suggester(offered, names[:-1], pictures, progress) if suggests else None
            with connected(scratch / "database"):
                picker = Picker.current = Picker(scratch.name, offered, names, pictures, out, suggester)
                serve_app(listener, f"/datasets/{picker.dataset.name}", pictures.jpeg, picker.save, announce)
                picker.save(everything=True)
                picker.dataset.delete()
    return picker.saved, picker.complete_frames


def _suggester(
    frames: Sequence[tuple[Source, Frame]], names: Sequence[str], pictures: Pictures, progress: Progress
) -> "Suggester | None":
    from labelfactory.models.model_set import ModelSet  # These import torch.
    from labelfactory.review.suggesting import Suggester

    try:
        proposer = ModelSet(load_recipe()).proposer
    except InputError as error:
        progress.say(f"No boxes are suggested. {error}")
        return None
    with progress.stage("Looking for parts to suggest", len(frames), "frames") as advance:

        def each_picture() -> Iterator[Image.Image]:
            for source, frame in frames:
                yield pictures.of_frame(source, frame.index)
                advance(1)

        return Suggester(each_picture(), names, proposer)


def _classes_to_draw(given: Sequence[str], out: Path) -> list[str]:
    require_folder(out)
    entries = sorted(path for path in out.glob("*") if not is_clutter(path.name) and not holds_frames(path))
    if any(path.suffix.lower() in PHOTO_SUFFIXES and path.is_file() for path in entries):
        raise InputError(f"{out} holds loose crops. Move them into a folder named after their class first.")
    names = [name for name in (*given, *(path.name for path in entries if path.is_dir())) if name != LOOK_ALIKE_FOLDER]
    for name in names:
        check_folder_name(name)
    return [*dict.fromkeys(names or ["part"]), LOOK_ALIKE_FOLDER]


def view_steps(
    table: Path, folder: Path, announce: Callable[[str], None], port: int | None = None, progress: Progress = SILENT
) -> None:
    grouped = Catalogue(folder, walk(folder, VIDEO_SUFFIXES), "videos").grouped(read_steps(table), table)
    with listen(port) as listener, tempfile.TemporaryDirectory(prefix="labelfactory-read-only-") as scratch:
        require_database()
        # These import FiftyOne, which by now has its settings.
        from labelfactory.review.app.serving import serve_app
        from labelfactory.review.app.step_videos import playable, steps_dataset

        videos = {}
        for number, (path, steps) in enumerate(grouped.items()):
            try:
                videos[playable(path.resolve(), Path(scratch, f"{number}.mp4"), progress)] = steps
            except UnreadableError as error:
                raise InputError(f"{path} cannot be shown: {error}") from None
        with connected(Path(scratch, "database")):
            dataset = steps_dataset(Path(scratch).name, videos)
            offered = {str(path): path for path in videos}
            page, reason = f"/datasets/{dataset.name}", f"This view is read-only. To correct a step, edit {table.name}."
            serve_app(listener, page, offered.__getitem__, lambda: None, announce, read_only_reason=reason)
            dataset.delete()
