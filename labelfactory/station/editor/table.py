"""A step table while it is edited: the rows that are kept, and between them those that are filled in."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from threading import RLock

from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint, write_atomically
from labelfactory.core.steps import BACKGROUND, Step, read_steps, require_no_overlap, table_of
from labelfactory.core.wording import Spellings
from labelfactory.media.catalogue import by_recording, recording_name
from labelfactory.media.video import VIDEO_SUFFIXES
from labelfactory.segmentation.filled import Filling, rows_within
from labelfactory.segmentation.stretches import longest_pause_s
from labelfactory.station.editor.names import OpenVideos

# Filled rows end on sampled frames, and a person's anywhere. A remainder or a gap of this length is only that.
_SLIVER_S = 0.35
_KNOWN_ROWS = 20
_NAMES = ("label", "subject", "product")


class EditedTable:
    def __init__(self, path: Path, media: Path) -> None:
        """`media` is a video or a folder of them. The table need not exist yet."""
        if path.is_dir() or path.suffix.lower() in VIDEO_SUFFIXES:
            raise InputError(f"{path} is not a step table. Give the table first, and then its videos.")
        self.path, self._open = path, OpenVideos(path, media)
        self.lock = RLock()
        # It counts the changes that a page has to fetch.
        self.fills = 0
        self._load()

    def _load(self) -> None:
        content = self._content()
        steps = read_steps(self.path) if content.strip() not in (b"", table_of([]).strip().encode()) else []
        recordings = by_recording(steps, self.path)
        filling = Filling.beside(self.path)
        listed = set(filling.rows)
        self._known = {
            name: own
            for name, own in filling.videos.items()
            if not {*own.rows, *listed}.isdisjoint(map(_key_of, recordings.get(name, ())))
        }
        names, rows = self._open.named(recordings, self._known), defaultdict[str, list[Step]](list)
        self.videos, self._elsewhere = names.videos, names.others
        for name, own in recordings.items():
            video = names.renamed.get(name, own[0].video)
            rows[video] += [replace(step, video=video) for step in own]
            if name in self._known:
                self._known[recording_name(video)] = self._known[name]
        for own in rows.values():
            own.sort(key=lambda step: step.start_s)
            require_no_overlap(own, self.path)
        # The rows of other videos are written back as they are.
        self._others = [step for name, own in rows.items() if name not in self.videos for step in own]
        self.cycle = filling.cycle
        if self.cycle:
            self.cycle = names.renamed.get(recording_name(self.cycle[0]), self.cycle[0]), *self.cycle[1:]
        self.kept, self._filled = (
            {name: [step for step in rows[name] if (_key_of(step) in listed) == is_filled] for name in self.videos}
            for is_filled in (False, True)
        )
        self._listed, self._written, self._savers = listed, content, dict[str, tuple[str, int]]()
        self._needs_copy = bool(steps) and table_of(steps).encode() != content
        self._names_cycles = any(step.names_a_cycle for step in steps)
        self.fills += 1

    @property
    def folder(self) -> Path:
        """The one that holds all of its videos, as far as they are known."""
        return Path(os.path.commonpath([path.parent for path in (*self.videos.values(), *self._elsewhere.values())]))

    def _content(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""

    def refresh(self) -> None:
        """Take in what another program has saved."""
        with self.lock:
            if self._content() != self._written:
                self._load()

    def revision(self, video: str) -> str:
        return fingerprint([*map(_key_of, self.kept[video])])

    def save(self, video: str, rows: Sequence[Step], revision: str, page: str, number: int) -> str:
        """Replace a video's kept rows, and return their revision. `number` counts the edits of the `page`."""
        with self.lock:
            self.refresh()
            if video not in self.videos:
                raise InputError(f"{video} is not among the videos that are open.")
            last_page, last_number = self._savers.get(video, ("", 0))
            if page == last_page and number <= last_number:
                return self.revision(video)
            if page != last_page and revision != self.revision(video):
                raise InputError("Another tab or program has changed these steps, so your last edit was not saved.")
            require_no_overlap(rows, self.path)
            earlier = self.kept[video]
            self.kept[video] = sorted(self._spelt_alike(video, rows), key=lambda step: step.start_s)
            try:
                self._write()
            except OSError:
                self.kept[video] = earlier
                raise
            self._savers[video] = page, number
            return self.revision(video)

    def _spelt_alike(self, video: str, rows: Sequence[Step]) -> Iterator[Step]:
        others = [*self._others, *(step for name, own in self.kept.items() if name != video for step in own)]
        spellings = {key: Spellings(getattr(step, key) for step in others) for key in _NAMES}
        for step in rows:
            label, subject, product = (spellings[key].of(getattr(step, key)) for key in _NAMES)
            if not label or step.end_s - step.start_s < 1e-3:
                raise InputError("A step needs a name, and must end after it starts.")
            yield replace(step, label=label, subject=subject, product=product)

    def marked(self) -> list[Step]:
        """A row with a confidence is some model's, and nobody has checked it."""
        return [step for own in self.kept.values() for step in own if step.confidence is None]

    def choose_cycle(self, video: str, time_s: float) -> list[Step]:
        """The run of marked steps nearest to that time becomes the pattern, up to where it begins to repeat."""
        with self.lock:
            self.refresh()
            rows = [step for step in self.marked() if step.video == video and step.label.casefold() != BACKGROUND]
            if not rows:
                raise InputError("Mark the steps of one whole cycle of this video first.")
            runs, pause_s = [rows[:1]], longest_pause_s([rows])
            for step in rows[1:]:
                runs += [[]] * (step.start_s - runs[-1][-1].end_s > pause_s)
                runs[-1].append(step)
            run = min(runs, key=lambda own: max(own[0].start_s - time_s, time_s - own[-1].end_s))
            labels = [step.label for step in run]
            size = next((at for at in range(1, len(run) - 1) if labels[at:] == labels[:-at]), len(run))
            self.cycle = video, run[0].start_s, run[size - 1].end_s
            self._write()
            return run[:size]

    def cycle_rows(self) -> list[Step]:
        return rows_within(self.cycle, self.marked())

    def put_filled(self, steps: Sequence[Step], unread: Collection[str] = ()) -> None:
        """The videos that are `unread` keep the rows that they have."""
        with self.lock:
            self.refresh()
            self._filled |= {name: [s for s in steps if s.video == name] for name in self.videos if name not in unread}
            self._write()
            self.fills += 1

    def filled(self, video: str) -> list[Step]:
        """Cut to the time that no kept row covers. Each has the subject and product of the kept row before it."""
        kept, rows = self.kept[video], list[Step]()
        ends, spellings = [own.end_s for own in kept], Spellings(own.label for own in self.marked())
        for step in self._filled[video]:
            at, start = bisect_right(ends, step.start_s), step.start_s
            while start < step.end_s:
                before, after = kept[at - 1].end_s if at else 0, kept[at].start_s if at < len(kept) else float("inf")
                end = min(step.end_s, after)
                if end - start > _SLIVER_S or (start, end) == (step.start_s, step.end_s):
                    is_first = at and start - before < _SLIVER_S and not (rows and rows[-1].end_s > before)
                    named = kept[max(0, at - 1)] if kept else step
                    rows.append(
                        replace(
                            step,
                            start_s=before if is_first else start,
                            end_s=after if after - end < _SLIVER_S and end - start > _SLIVER_S else end,
                            label=spellings.of(step.label),
                            subject=named.subject,
                            product=named.product,
                        )
                    )
                start, at = kept[at].end_s if at < len(kept) else step.end_s, at + 1
        # A short row may lie where the one before it has been stretched to.
        return [row for at, row in enumerate(rows) if not at or row.start_s >= rows[at - 1].end_s]

    def _write(self) -> None:
        filled = {name: self.filled(name) for name in self.videos}
        rows = [s for name in self.videos for s in sorted(self.kept[name] + filled[name], key=lambda s: s.start_s)]
        if self._needs_copy:
            # The table has something that would be lost, such as a column of notes.
            copies = (self.path.with_stem(f"{self.path.stem}.before-editing{f'-{at}' * (at > 1)}") for at in count(1))
            write_atomically(next(path for path in copies if not path.exists()), self._written)
            self._needs_copy = False
        listed = {_key_of(step) for own in filled.values() for step in own}
        listed |= self._listed & {*map(_key_of, self._others)}
        # It is true of the table before the change and after it, since a kill may leave either.
        for name in (name for name in self.videos if self.kept[name] or filled[name]):
            earlier = self._known.get(recording_name(name))
            keys = [*map(_key_of, self.kept[name][:_KNOWN_ROWS]), *(earlier.rows if earlier else ())]
            self._known[recording_name(name)] = self._open.known(
                self.videos[name], [*dict.fromkeys(keys)][: 2 * _KNOWN_ROWS]
            )
        Filling(cycle=self.cycle, rows=sorted(listed | self._listed), videos=self._known).write(self.path)
        content = table_of([replace(s, names_a_cycle=self._names_cycles) for s in rows + self._others]).encode()
        write_atomically(self.path, content)
        self._listed, self._written = listed, content


def _key_of(step: Step) -> str:
    numbers = (None if own is None else f"{own:.6f}" for own in (step.start_s, step.end_s, step.confidence))
    return fingerprint([*numbers, step.label, step.subject, step.product, step.doubt])
