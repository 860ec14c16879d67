"""`hands`: videos become landmark files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from labelfactory.actions.hands.drawing import draw_video
from labelfactory.actions.hands.finder import HandFinder, HandSettings
from labelfactory.actions.landmarks import Landmarks, Origin, load_landmarks, origin_of
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import file_digest, fingerprint, sole_writer
from labelfactory.core.outputs import mark_as_output
from labelfactory.core.progress import SILENT, Progress
from labelfactory.media.sources import find_media
from labelfactory.media.timeline import Timeline, read_timeline

DRAWN_FOLDER = "drawn-videos"


@dataclass(frozen=True)
class Found:
    name: str
    frames: int = 0
    # The shares of the frames that have a left hand, and a right one.
    shares: tuple[float, ...] = (0, 0)
    problem: str = ""


def find_hands(
    media: Sequence[Path],
    out: Path,
    settings: HandSettings | None = None,
    draw: bool = False,
    progress: Progress = SILENT,
) -> list[Found]:
    """Write `out/NAME.npz` for each video. One that is already there, from the same settings, is kept."""
    finder, videos = HandFinder(settings or HandSettings()), _videos_by_output(media, out)
    found = []
    with sole_writer(out):
        for path, (name, video) in videos.items():
            try:
                timeline = read_timeline(video)
                landmarks = stored_landmarks(video, timeline, path, finder, progress)
            except UnreadableError as error:
                found.append(Found(name, problem=str(error)))
                continue
            if draw:
                mark_as_output(out / DRAWN_FOLDER)
                draw_video(video, timeline, landmarks, out / DRAWN_FOLDER / path.relative_to(out).with_suffix(".mp4"))
            found.append(
                Found(name, len(landmarks.points), tuple(landmarks.present.mean(axis=0).tolist()), timeline.damage)
            )
    return found


def stored_landmarks(video: Path, timeline: Timeline, path: Path, finder: HandFinder, progress: Progress) -> Landmarks:
    digest = file_digest(video, sampled=True)
    origin, earlier = Origin(fingerprint([digest, finder.key]), digest), origin_of(path)
    if not earlier or earlier.key != origin.key:
        with progress.stage(f"Finding hands in {video.name}", len(timeline), "frames") as advance:
            finder.landmarks_of(video, timeline, advance).save(path, origin)
    return load_landmarks(path)


def _require_replaceable(path: Path, video: Path) -> None:
    if not (earlier := origin_of(path)):
        raise InputError(f"{path} exists and is not from `labelfactory hands`. Choose another --out.")
    if earlier.video not in ("", file_digest(video, sampled=True)):
        raise InputError(
            f"{path} holds the landmarks of another video of the same name as {video}. "
            "Give both videos in one command, choose another --out, or delete that file."
        )


def _videos_by_output(media: Sequence[Path], out: Path) -> dict[Path, tuple[str, Path]]:
    videos: dict[Path, tuple[str, Path]] = {}
    for file in find_media(media):
        if file.is_video and isinstance(file.path, Path):
            path = out / PurePosixPath(file.name.lstrip("/")).with_suffix(".npz")
            if path in videos:
                raise InputError(f"{videos[path][0]} and {file.name} would both be {path}. Rename one of them.")
            if path.exists():
                _require_replaceable(path, file.path)
            videos[path] = file.name, file.path
    if not videos:
        raise InputError(f"There are only photos in {', '.join(map(str, media))}. Hands are followed through video.")
    return videos
