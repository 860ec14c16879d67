"""What a person had before them. A page sends it with each press of a button, and no other box gets the verdict."""

from collections.abc import Iterable, Mapping

from labelfactory.core.errors import InputError
from labelfactory.review.app.documents import Document, boxes_in, is_same_box

# Boxes by label id, each with the class, the place and the state in which the page showed it.
Seen = Mapping[str, Document]


class OutOfDateError(InputError):
    """The page shows boxes that are no longer as it has them."""

    def __init__(self, reason: str = "the run has learnt in another tab") -> None:
        super().__init__(f"Nothing was saved, since {reason}. Here are the new boxes.")


def require_as_seen(seen: Seen, frames: Iterable[Document]) -> None:
    """Refuse unless each box is on one of the frames, with the class and the place that the page showed."""
    now = {str(box["_id"]): (box, _size_of(frame)) for frame in frames for box in boxes_in(frame)}
    if not seen.keys() <= now.keys():
        raise OutOfDateError
    if not all(is_same_box(seen[key], *now[key]) for key in seen):
        raise OutOfDateError("a box has changed since this page showed it")


def _size_of(frame: Document) -> tuple[int, int]:
    return frame["metadata"]["width"], frame["metadata"]["height"]
