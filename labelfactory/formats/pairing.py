"""Finding the photo or the frame of video that each labelled image is about, and saying what is left over."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, Generic, Protocol, TypeVar
from unicodedata import normalize
from urllib.parse import unquote

import numpy as np

from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.core.wording import counted, folded, tidied
from labelfactory.formats import roboflow
from labelfactory.formats.image import IN_SHARES, LabeledImage, Labels
from labelfactory.media.names import NameFinder
from labelfactory.media.sources import MEDIA_SUFFIXES
from labelfactory.media.stored_pixels import stored_pixels
from labelfactory.media.video import VIDEO_SUFFIXES

# Folders that say what kind of file lies in them, and not which picture it is.
_LAYOUT_FOLDER = re.compile(r"images|labels|annotations|jpegimages|obj_\w+_data|\.\.", re.IGNORECASE)
_SPLIT_FOLDERS = ("", "data", "default", "train", "val", "valid", "validation", "test")
# What Label Studio puts before the name of a file that was uploaded or fetched.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
_HANDED_OFF_FRAME = re.compile(r"(?P<video>.+)_frame_(?P<index>\d+)", re.DOTALL)
_FRAME_OF_A_TASK = re.compile(r"frame_(?P<index>\d{6,})")
_EXPORTED = re.compile(r"(?P<readable>.*)-(?P<digest>[0-9a-f]{10})(?P<copy>c\d+)?(-(?P<index>\d{7,}))?")
# A box may reach so many times as far as its picture does.
_SLOPPY = 1.02


class NothingPairedError(InputError):
    """The labels are all about other pictures."""


class Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def is_video(self) -> bool: ...


Target = TypeVar("Target", bound=Named)


@dataclass(frozen=True)
class Paired(Generic[Target]):
    source: Target
    # 0 for a photo.
    index: int
    image: LabeledImage
    # It was labelled on a dataset's image, where doubtful boxes are painted out.
    is_painted: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether every part on the frame can be taken to have a box."""
        return not self.is_painted and not len(self.image.crowds)


def readable_name(source_name: str) -> str:
    """How a dataset's image begins. It has no spaces, since VOC's lists are split at them."""
    stem = str(PurePosixPath(source_name).with_suffix(""))
    return re.sub(r"[^\w-]+", "_", stem).encode()[-120:].decode(errors="ignore")


def plain_name(name: str) -> str:
    """Without the characters that XML cannot hold, or that a tool would take for a folder's end."""
    return "".join(own if own.isprintable() and own != "\\" else "~" for own in name)


def frame_name(video_name: str, index: int) -> str:
    """What a video's frame is called when it is handed to another tool."""
    return f"{plain_name(video_name)}_frame_{index:06d}.jpg"


def as_before_upload(images: Iterable[LabeledImage]) -> list[str]:
    """The images' names. Where no prefix has a letter, they are dates or serial numbers, and are kept."""
    paths = [PurePosixPath(normalize("NFC", image.file_name)) for image in images]
    if not any(_UPLOAD_PREFIX.match(path.name) and not path.name[:8].isdigit() for path in paths):
        return list(map(str, paths))
    return [str(path.parent / _UPLOAD_PREFIX.sub("", path.name)) for path in paths]


def video_and_index(name: str) -> tuple[str, int] | None:
    """The reverse of `frame_name`."""
    found = _HANDED_OFF_FRAME.fullmatch(_without_ending(name))
    is_video = found and PurePosixPath(found["video"]).suffix.lower() in VIDEO_SUFFIXES
    return (found["video"], int(found["index"])) if found and is_video else None


def exported_from(name: str) -> tuple[str, int] | None:
    """For an image of a dataset, how its source's digest begins, and its frame's index."""
    found = _EXPORTED.fullmatch(_stem(name))
    return (found["digest"], int(found["index"] or 0)) if found else None


def pair(
    labels: Labels, sources: Sequence[Target], progress: Progress, with_implied: bool = False
) -> list[Paired[Target]]:
    """Only frames that were done are paired. `with_implied` adds those that the format takes to be empty."""
    wanted = ("done", "implied") if with_implied else ("done",)
    finder, images = _Finder(sources, labels.path), [image for image in labels.images if image.status in wanted]
    found = _without_namesakes(list(map(finder.find, images, as_before_upload(images))))
    distinct: dict[tuple[str, int], Paired[Target]] = {}
    for own in _fitted_to_originals([own for own in found if own], labels):
        first = distinct.setdefault((own.source.name, own.index), own)
        if first is not own and not first.image.has_same_labels(own.image):
            where = f"frame {own.index} of {own.source.name}" if own.index else own.source.name
            raise InputError(
                f"{labels.path} has entries with different boxes that could both be {where}. Give each with its folder."
            )
    pairs = _marked_if_upright(list(distinct.values()))
    lost = [image.file_name for image, own in zip(images, found, strict=True) if not own]
    if not images:
        raise InputError(f"{labels.path} has no frame that is marked as done. Submit the work in its tool first.")
    if not pairs:
        raise NothingPairedError(
            f"No picture of {labels.path} is among the media. It has names such as {lost[0]}, "
            f"and the media has {sources[0].name if sources else 'none'}."
        )
    for sentence in _omissions(labels, lost, wanted):
        progress.say(sentence)
    return pairs


def spelt_as(pairs: Sequence[Paired[Target]], names: Iterable[str]) -> list[Paired[Target]]:
    """A class of the labels is one of `names`, whatever its letter case and its spaces."""
    spellings = {folded(name): name for name in names} | {name: name for name in names}

    def spelt(image: LabeledImage) -> LabeledImage:
        own = [spellings.get(name, spellings.get(folded(name), name)) for name in image.boxes["name"].tolist()]
        return replace(image, boxes=image.boxes.with_columns(name=np.array(own, str)))

    return [replace(own, image=spelt(own.image)) for own in pairs]


def _fitted_to_originals(pairs: list[Paired[Target]], labels: Labels) -> list[Paired[Target]]:
    """Roboflow's labels are for its own copies. Where those are not the media, they may have to change."""
    rows = [at for at, own in enumerate(pairs) if _is_renamed(own)]
    images = (
        roboflow.for_originals([pairs[at].image for at in rows], labels.roboflow_notes, labels.path) if rows else []
    )
    for at, image in zip(rows, images, strict=True):
        pairs[at] = replace(pairs[at], image=image)
    return pairs


def _marked_if_upright(pairs: list[Paired[Target]]) -> list[Paired[Target]]:
    """Some tools show a picture upright, and copy its stored size from the header.

    Only a box that passes that size gives them away, so a picture with no such box goes with most of those that have.
    """

    def evidence(image: LabeledImage) -> int:
        """1 if its boxes fit the stated size only once that is turned, and -1 if they fit it only as it is."""
        if not image.size or image.size == IN_SHARES:
            return 0
        farthest = image.boxes.xyxy[:, 2:].max(axis=0, initial=0) / _SLOPPY
        return int((farthest <= image.size[::-1]).all()) - int((farthest <= image.size).all())

    def is_on_its_side(image: LabeledImage) -> bool:
        return bool(image.stored and (stored := image.stored()) and stored.is_on_its_side)

    votes = [evidence(own.image) for own in pairs]
    if not any(vote > 0 and is_on_its_side(own.image) for own, vote in zip(pairs, votes, strict=True)):
        return pairs
    usual = sum(vote for own, vote in zip(pairs, votes, strict=True) if vote and is_on_its_side(own.image))
    return [
        replace(own, image=replace(own.image, is_upright=(vote or usual) > 0))
        for own, vote in zip(pairs, votes, strict=True)
    ]


def _omissions(labels: Labels, lost: Sequence[str], wanted: Sequence[str]) -> Iterator[str]:
    if lost:
        yield f"Left out: {counted(len(lost), 'labelled picture')} that the media lacks, such as {lost[0]}."
    reasons = {"not done": "that nobody has finished", "implied": "with no sign that anyone labelled it"}
    for status, count in Counter(image.status for image in labels.images if image.status not in wanted).items():
        yield f"Left out, and not taken as empty: {counted(count, 'frame')} {reasons[status]}."
    for kind, count in labels.left_out.items():
        yield f"Left out, since only boxes and outlines are read: {kind} ({count:,})."
    if flat := sum(int((~(image.boxes.sizes > 0).all(axis=1)).sum()) for image in labels.images):
        yield f"Left out: {counted(flat, 'box')} of no width or height."
    if labels.repeated_rows:
        yield f"Left out: {counted(labels.repeated_rows, 'box')} that only repeated another."
    if crowds := sum(len(image.crowds) for image in labels.images):
        yield f"Not taken as single parts: {counted(crowds, 'region')} marked as a crowd or as ignored."


class _Finder(Generic[Target]):
    def __init__(self, sources: Sequence[Target], path: Path) -> None:
        self._path, self._by_name = path, {normalize("NFC", source.name): source for source in sources}
        self._names = NameFinder(self._by_name)
        self._videos = [source for source in sources if source.is_video]
        self._by_place = {Path(place).resolve(): own for own in sources if isinstance(place := _place_of(own), Path)}
        self._by_key: dict[str, list[Target]] = defaultdict(list)
        self._by_export: dict[str, list[Target]] = defaultdict(list)
        for source in sources:
            self._by_key[_key(source.name + ".jpg" * source.is_video)].append(source)
            self._by_export[readable_name(source.name)].append(source)
            if isinstance(digest := getattr(source, "digest", None), str):
                self._by_export[digest[:10] + getattr(source, "copy_tag", "")].append(source)
        self._keys = NameFinder(self._by_key)

    def find(self, image: LabeledImage, former_name: str) -> Paired[Target] | None:
        place = next((place for place in image.places if self._by_place and place.is_file()), None)
        if place and (source := self._by_place.get(place.resolve())):
            return self._paired(source, image.frame_index, image)
        names = [normalize("NFC", image.file_name), former_name, image.other_name]
        names = list(dict.fromkeys(filter(None, [*names, *(tidied(unquote(name)) for name in names)])))
        found = next(filter(None, (self._find(name, image) for name in names)), None)
        return found or next(filter(None, (self._find_original(name, image) for name in names)), None)

    def _find_original(self, name: str, image: LabeledImage) -> Paired[Target] | None:
        """Roboflow keeps no folder, and of a name only its letters and digits are sure to last."""
        if not (original := roboflow.original_name(name)):
            return None
        stem = _stem(original)
        alike = self._by_letters.get(_letters(stem), [])
        for fits in (lambda own: PurePosixPath(own.name).name == original, lambda own: _stem(own.name) == stem, bool):
            if source := self._only([own for own in alike if not own.is_video and fits(own)], name):
                return self._paired(source, None, image)
        if frame := _HANDED_OFF_FRAME.fullmatch(stem):
            videos = [own for own in self._videos if _letters(PurePosixPath(own.name).name) == _letters(frame["video"])]
            if source := self._only(videos, name):
                return self._paired(source, int(frame["index"]), image)
        return self._find(original, image) if _EXPORTED.fullmatch(stem) else None

    @cached_property
    def _by_letters(self) -> dict[str, list[Target]]:
        sources = defaultdict(list)
        for source in self._by_name.values():
            sources[_letters(_stem(source.name))].append(source)
        return sources

    def _find(self, name: str, image: LabeledImage) -> Paired[Target] | None:
        if found := self._names.find(name):
            return self._paired(self._by_name[found], image.frame_index, image)
        if PurePosixPath(name).suffix.lower() in VIDEO_SUFFIXES:
            return None
        # Another ending, as after converting the pictures, or the name of a label file.
        for key in (_key(name), _without_ending(_key(name))):
            if source := self._with_key(key, name):
                return self._paired(source, image.frame_index, image)
        if (frame := video_and_index(name)) and (source := self._with_key(_key(f"{frame[0]}.jpg"), frame[0])):
            return self._paired(source, frame[1], image)
        if exported := _EXPORTED.fullmatch(_stem(name)):
            by_content = self._by_export.get(exported["digest"] + (exported["copy"] or ""))
            by_name = [own for own in self._by_export.get(exported["readable"], []) if not hasattr(own, "digest")]
            if source := self._only(by_content or by_name, name):
                return replace(self._paired(source, int(exported["index"] or 0), image), is_painted=True)
        if numbered := _FRAME_OF_A_TASK.fullmatch(_stem(name)):
            # A folder that is not a split's says which video the frame is of.
            folder = _stem(PurePosixPath(_key(name)).parent.name).casefold()
            named = [own for own in self._videos if _stem(_key(own.name)).casefold() == folder]
            if source := self._only(named or self._videos * (folder in _SPLIT_FOLDERS), name):
                return self._paired(source, int(numbered["index"]), image)
        return None

    def _with_key(self, key: str, name: str) -> Target | None:
        """Names that differ only in spaces or signs have one key."""
        alike, stem = self._by_key.get(self._keys.find(key) or "", []), _stem(plain_name(name))
        return self._only([own for own in alike if _stem(plain_name(own.name)) == stem] or alike, name)

    def _only(self, sources: Sequence[Target], name: str) -> Target | None:
        if len(sources) > 1:
            raise InputError(f"{self._path}: '{name}' could be of {sources[0].name} or of {sources[1].name}.")
        return sources[0] if sources else None

    def _paired(self, source: Target, index: int | None, image: LabeledImage) -> Paired[Target]:
        if source.is_video and index is None:
            raise InputError(f"{self._path}: {source.name} is a video, so each of its images needs a frame_index.")
        index = (index or 0) * source.is_video
        place = getattr(source, "location", _place_of(source))
        stored = partial(stored_pixels, place, source.is_video) if place else None
        return Paired(source, index, replace(image, frame_index=index if source.is_video else None, stored=stored))


def _without_namesakes(found: list[Paired[Target] | None]) -> list[Paired[Target] | None]:
    """Once some entries name their file's real folder, one that names another folder is about another picture."""

    def folders(own: Paired[Target]) -> tuple[str, str]:
        names = (own.image.file_name, str(_place_of(own.source) or own.source.name))
        theirs, real = (PurePosixPath(_key(name)).parent.name for name in names)
        return theirs, real

    pairs = [folders(own) if own and not own.is_painted and not _is_renamed(own) else ("", "") for own in found]
    if not any(theirs and theirs == real for theirs, real in pairs):
        return found
    return [own if theirs in ("", real) else None for own, (theirs, real) in zip(found, pairs, strict=True)]


def _place_of(source: Named) -> Any:
    return getattr(source, "path", None)


def _key(name: str) -> str:
    """What the names of a picture and of its labels have in common, even after an upload has tidied them."""
    parts = PurePosixPath(_without_ending(normalize("NFC", name))).parts
    kept = [part for part in parts[:-1] if not _LAYOUT_FOLDER.fullmatch(part)]
    return "/".join(re.sub(r"[^\w.-]", "", part.strip().replace(" ", "_")) for part in (*kept, *parts[-1:]))


def _stem(name: str) -> str:
    return _without_ending(PurePosixPath(name).name)


def _without_ending(name: str) -> str:
    ending = PurePosixPath(name).suffix
    return name.removesuffix(ending) if ending.lower() in {*MEDIA_SUFFIXES, ".txt"} else name


def _letters(name: str) -> str:
    """Numbers stay apart, since 1-11 is not 11-1."""
    return re.sub(r"(?<!\d) | (?!\d)", "", re.sub(r"[\W_]+", " ", folded(name)))


def _is_renamed(own: Paired[Target]) -> bool:
    return bool(roboflow.original_name(own.image.file_name)) and _stem(own.image.file_name) != _stem(own.source.name)
