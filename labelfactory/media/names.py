"""Finding the source that another program's file name means."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from labelfactory.core.errors import InputError


class NameFinder:
    """Either name may carry more leading folders than the other. Letter case counts only to break a tie."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_last_part: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._by_last_part[PurePosixPath(name).name.casefold()].append(name)

    def find(self, wanted: str) -> str | None:
        candidates = self._by_last_part.get(PurePosixPath(wanted).name.casefold(), [])
        if wanted in candidates:
            return wanted
        ending = f"/{wanted.casefold()}"
        fitting = [
            name
            for name in candidates
            if ending.endswith(f"/{name.casefold()}") or f"/{name.casefold()}".endswith(ending)
        ]
        if len(fitting) > 1:
            raise InputError(f"'{wanted}' could be {fitting[0]} or {fitting[1]}. Give it with its folder.")
        return fitting[0] if fitting else None
