"""Drawing the first templates in the FiftyOne App."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from labelfactory.core.errors import InputError
from labelfactory.core.outputs import require_folder
from labelfactory.core.progress import SILENT, Progress
from labelfactory.labeling.templates.cutting import check_folder_name
from labelfactory.labeling.templates.folder import LOOK_ALIKE_FOLDER
from labelfactory.media.photos import PHOTO_SUFFIXES
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import find_media, is_clutter
from labelfactory.review.app.launching import connected, listen, require_database
from labelfactory.review.app.pictures import Pictures
from labelfactory.review.varied import varied_frames
from labelfactory.run.footage import Footage
from labelfactory.run.intake import take_in

_READ_FOR_EACH_SHOWN = 4


def pick_templates(
    media: Sequence[Path],
    out: Path,
    classes: Sequence[str],
    announce: Callable[[int], None],
    frames: int = 24,
    port: int | None = None,
    progress: Progress = SILENT,
) -> set[Path]:
    """Return the crops that were saved in `out`."""
    names, files = _classes_to_draw(classes, out), find_media(media, skip=[out])
    with listen(port) as listener, tempfile.TemporaryDirectory(prefix="labelfactory-") as folder:
        require_database()
        # These import FiftyOne, which by now has its settings.
        from labelfactory.review.app.datasets import add_frames, collection_of, new_dataset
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
            with connected(scratch / "database"):
                dataset = new_dataset(scratch.name, names)
                add_frames(dataset, offered, pictures)
                picker = Picker(collection_of(dataset), names, pictures, out)
                serve_app(listener, f"/datasets/{dataset.name}", pictures.jpeg, picker.save, announce)
                picker.save(everything=True)
                dataset.delete()
    return picker.saved


def _classes_to_draw(given: Sequence[str], out: Path) -> list[str]:
    require_folder(out)
    entries = sorted(path for path in out.glob("*") if not is_clutter(path.name))
    if any(path.suffix.lower() in PHOTO_SUFFIXES and path.is_file() for path in entries):
        raise InputError(f"{out} holds loose crops. Move them into a folder named after their class first.")
    names = [name for name in (*given, *(path.name for path in entries if path.is_dir())) if name != LOOK_ALIKE_FOLDER]
    for name in names:
        check_folder_name(name)
    return [*dict.fromkeys(names or ["part"]), LOOK_ALIKE_FOLDER]
