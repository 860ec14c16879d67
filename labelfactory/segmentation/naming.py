"""Whose work each recording shows, and which product."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.progress import Progress
from labelfactory.core.steps import Step, as_typed
from labelfactory.core.table import read_table
from labelfactory.core.wording import Spellings, counted
from labelfactory.media.catalogue import recording_name
from labelfactory.media.names import NameFinder


@dataclass(frozen=True)
class Naming:
    # For the recordings that the table leaves out.
    subject: str = ""
    product: str = ""
    by_recording: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    table: Path | None = None

    @classmethod
    def of(cls, subject: str, product: str, table: Path | None) -> Self:
        """Names that differ only in case or spaces get their first spelling, as a step table needs."""
        subjects, products, named = Spellings(), Spellings(), dict[str, tuple[str, str]]()
        usual = subjects.of(subject), products.of(product)
        for number, cells in read_table(table, ["video"], ("subject", "product"), strict=True) if table else ():
            own = subjects.of(as_typed(cells["subject"])), products.of(as_typed(cells["product"]))
            earlier = named.setdefault(name := recording_name(as_typed(cells["video"])), own)
            if any(own) and any(earlier) and earlier != own:
                raise InputError(f"{table}, row {number} gives {cells['video']} a second subject or product.")
            named[name] = max(own, earlier)
        if table and not any(map(any, named.values())):
            raise InputError(f"{table} names no subject or product. Its columns are video, subject and product.")
        return cls(*usual, named, table)

    def require_fit(self, videos: Iterable[str], progress: Progress) -> None:
        """A row with no video, beside a video with no row, is a misspelling. Alone, it may be for another day."""
        finder = NameFinder(self.by_recording)
        rows = {video: finder.find(recording_name(video)) for video in videos}
        if not (unused := [name for name, own in self.by_recording.items() if any(own) and name not in rows.values()]):
            return
        if unnamed := [video for video, row in rows.items() if row is None]:
            raise InputError(
                f"{self.table} has a row for '{unused[0]}', which is not among the recordings. "
                f"{suggest(unused[0], unnamed)} If not, delete that row, or give each recording one."
            )
        progress.say(f"{self.table} has {counted(len(unused), 'row')} for other recordings, such as '{unused[0]}'.")

    def given_to(self, steps: Iterable[Step]) -> list[Step]:
        finder, named = NameFinder(self.by_recording), []
        for step in steps:
            subject, product = self.by_recording.get(finder.find(recording_name(step.video)) or "", ("", ""))
            named.append(replace(step, subject=subject or self.subject, product=product or self.product))
        return named
