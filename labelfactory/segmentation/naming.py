"""Whose work each recording shows, and which product."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from labelfactory.core.errors import InputError
from labelfactory.core.steps import Step, as_typed
from labelfactory.core.table import read_table
from labelfactory.core.wording import folded, tidied
from labelfactory.media.catalogue import recording_name
from labelfactory.media.names import NameFinder


@dataclass(frozen=True)
class Naming:
    # For the recordings that the table leaves out.
    subject: str = ""
    product: str = ""
    by_recording: Mapping[str, tuple[str, str]] = field(default_factory=dict)

    @classmethod
    def of(cls, subject: str, product: str, table: Path | None) -> Self:
        """Names that differ only in case or spaces get their first spelling, as a step table needs."""
        spellings, named = dict[tuple[str, str], str](), dict[str, tuple[str, str]]()

        def spelt(column: str, name: str) -> str:
            return spellings.setdefault((column, folded(name)), tidied(name))

        usual = spelt("subject", subject), spelt("product", product)
        for number, cells in read_table(table, ["video"], ("subject", "product"), strict=True) if table else ():
            own = spelt("subject", as_typed(cells["subject"])), spelt("product", as_typed(cells["product"]))
            if any(own) and named.setdefault(recording_name(as_typed(cells["video"])), own) != own:
                raise InputError(f"{table}, row {number} gives {cells['video']} a second subject or product.")
        if table and not named:
            raise InputError(f"{table} names no subject or product. Its columns are video, subject and product.")
        return cls(*usual, named)

    def given_to(self, steps: Iterable[Step]) -> list[Step]:
        finder, named = NameFinder(self.by_recording), []
        for step in steps:
            subject, product = self.by_recording.get(finder.find(recording_name(step.video)) or "", ("", ""))
            named.append(replace(step, subject=subject or self.subject, product=product or self.product))
        return named
