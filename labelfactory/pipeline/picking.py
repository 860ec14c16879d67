"""`templates pick`: the frame editor on varied frames, before there is a run."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.extras import require_extra
from labelfactory.core.outputs import require_folder
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.recipe import load_recipe
from labelfactory.labeling.templates.cutting import check_folder_name
from labelfactory.labeling.templates.folder import FRAMES_FOLDER, LOOK_ALIKE_FOLDER, holds_frames
from labelfactory.labeling.templates.picked import read_picked
from labelfactory.media.photos import PHOTO_SUFFIXES, photo_size
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import MediaFile, find_media, is_clutter
from labelfactory.review.editor.assistant import Assistant
from labelfactory.review.editor.editor import Editor
from labelfactory.review.editor.frames import OfferedFrame
from labelfactory.review.editor.suggestions import Suggestions
from labelfactory.review.editor.templates_store import TemplatesStore
from labelfactory.review.pictures import Pictures
from labelfactory.review.varied import varied_frames
from labelfactory.review.web.listening import listen
from labelfactory.run.footage import Footage, take_in
from labelfactory.run.job import Source

_READ_FOR_EACH_SHOWN = 4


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
    require_extra("review")
    from labelfactory.review.editor.server import editor_routes  # The extra brings the server.
    from labelfactory.review.web.serving import serve_page

    with listen(port) as listener, first_frames(media, out, classes, frames, progress, suggests) as (editor, pictures):
        serve_page(listener, editor_routes(editor, pictures), announce)
    picked = read_picked(out)
    crops = {out / box.name / box.crop for frame in picked for box in frame.boxes}
    return set(filter(Path.is_file, crops)), sum(bool(frame.complete_for) for frame in picked)


@contextmanager
def first_frames(
    media: Sequence[Path], out: Path, classes: Sequence[str], count: int, progress: Progress, suggests: bool
) -> Iterator[tuple[Editor, Pictures]]:
    """The frames that were worked on before come first, whatever media and count are given this time."""
    names, files = _classes_to_draw(classes, out), find_media(media, skip=[out])
    with tempfile.TemporaryDirectory(prefix="labelfactory-") as scratch, Footage(Path(scratch)) as footage:
        sources = take_in(files, {}, Path(scratch), [], progress)
        for source in sources:
            if source.problem:
                progress.say(f"Not read in full: {source.name}: {source.problem}.")
        frames = {frame.key: frame for frame in _earlier_frames(out, sources, footage, Path(scratch))}
        selection = footage.select(sources, Sampling(fps=None, sample=count * _READ_FOR_EACH_SHOWN))
        for source, frame in varied_frames(footage, selection, count, progress):
            key = source.digest, frame.index
            frames.setdefault(key, OfferedFrame(key, source, frame.index, frame.time_s, frame.size))
        store = TemplatesStore(out, list(frames.values()), names, pictures := Pictures(footage))
        with Assistant(footage, load_recipe()) as assistant:
            yield Editor(store, Suggestions(store, assistant if suggests else None)), pictures


def _earlier_frames(out: Path, sources: Sequence[Source], footage: Footage, scratch: Path) -> Iterator[OfferedFrame]:
    """One whose source is not among the media is shown from its copy."""
    by_digest = {source.digest: source for source in reversed(sources) if source.readable}
    for picked in read_picked(out):
        key, copy = (picked.digest, picked.index), out.absolute() / FRAMES_FOLDER / picked.picture_name
        with suppress(UnreadableError, OSError):
            if source := by_digest.get(picked.digest):
                time_s = float(footage.timeline(source).time(picked.index)) if source.is_video else None
                yield OfferedFrame(key, source, picked.index, time_s, footage.picture(source, picked.index).size)
            else:
                (source,) = take_in([MediaFile("an earlier frame", copy)], {}, scratch, [], SILENT)
                yield OfferedFrame(key, source, 0, None, photo_size(copy))


def _classes_to_draw(given: Sequence[str], out: Path) -> list[str]:
    require_folder(out)
    entries = sorted(path for path in out.glob("*") if not is_clutter(path.name) and not holds_frames(path))
    if any(path.suffix.lower() in PHOTO_SUFFIXES and path.is_file() for path in entries):
        raise InputError(f"{out} holds loose crops. Move them into a folder named after their class first.")
    names = [name for name in (*given, *(path.name for path in entries if path.is_dir())) if name != LOOK_ALIKE_FOLDER]
    for name in names:
        check_folder_name(name)
    return list(dict.fromkeys(names or ["part"]))
