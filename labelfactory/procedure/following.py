"""`procedure follow`: a procedure and a video in, and a step table and a check of the work out."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import numpy as np
from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.errors import InputError, UnreadableError
from labelfactory.core.files import StrPath, write_atomically
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.replacing import require_replaceable, require_unedited
from labelfactory.core.steps import NOT_SURE, Step, write_predictions
from labelfactory.core.stored import write_stored
from labelfactory.media.prefetch import prefetched
from labelfactory.media.streams import MAX_GAP_S
from labelfactory.media.ticks import Ticks
from labelfactory.models.store import RESNET_18
from labelfactory.procedure.alerts import Announcer, Fault
from labelfactory.procedure.alignment import NO_MATCH, WAITING, Alignment, align_recording
from labelfactory.procedure.check_page import check_page
from labelfactory.procedure.checking import ObjectPresence, ProcedureCheck, attempts_of
from labelfactory.procedure.document import NumberedStep, numbered_steps
from labelfactory.procedure.evidence import is_evident
from labelfactory.procedure.folder import YAML_NAME, ProcedureFolder
from labelfactory.procedure.live import LiveAligner, LiveFeatures
from labelfactory.procedure.matching import Matcher
from labelfactory.procedure.observations import FPS, detection_interval, objects_in, observe, open_ticks
from labelfactory.segmentation.decoding import segments_of
from labelfactory.segmentation.features.extractor import FeatureExtractor
from labelfactory.segmentation.naming import Naming
from labelfactory.segmentation.segmenting import named_recordings
from labelfactory.segmentation.settings import FeatureSettings

# Live following may pass through a step on its way to another. One held for under this share of its time was not done.
_PASSING = 0.3


@dataclass(frozen=True)
class StepChange:
    time_s: float
    # None for footage of something else, in a pause, and while the START condition is awaited.
    current: NumberedStep | None
    upcoming: NumberedStep | None
    is_match: bool


@dataclass(frozen=True)
class Alert:
    time_s: float
    fault: Fault
    step: NumberedStep


def report_paths(table: Path) -> tuple[Path, Path]:
    return table.with_name(f"{table.stem}.check.html"), table.with_name(f"{table.stem}.check.json")


class Follower:
    def __init__(self, folder: StrPath, out: StrPath, device: str = "auto", naming: Naming | None = None) -> None:
        """`out` is the step table. The check goes beside it."""
        folder, out, self._naming = Path(folder), Path(out), naming or Naming()
        require_unedited(out)
        page, stored = report_paths(out)
        require_replaceable(stored, ProcedureCheck, [page], "a procedure's check")
        self._folder, self._out, self._extractor = (
            ProcedureFolder(folder, device),
            out,
            FeatureExtractor(FeatureSettings(), device),
        )
        self._all = list(numbered_steps(self._folder.procedure.steps))
        self.steps = [step for step in self._all if step.entry.frames]
        if not self.steps:
            raise InputError(f"No step in {folder / YAML_NAME} has `frames`, so there is nothing to match.")
        if self._extractor.digests["backbone"] != self._folder.reference.backbone_digest:
            raise InputError(f"{RESNET_18} has changed. Build {folder} again: your edits are kept.")
        self._matcher = Matcher(self.steps, self._folder.reference.takes, self._folder.known_objects)

    def follow(self, video: StrPath, progress: Progress = SILENT) -> ProcedureCheck:
        """`video` may be a folder. Its videos then get one table and one check."""
        video, videos, problems = Path(video), dict[str, Ticks](), list[str]()
        checks, steps = list[ProcedureCheck](), list[Step]()
        names = named_recordings([video], "videos") if video.is_dir() else {video: video.name}
        self._naming.require_fit(names.values(), progress)
        for path, name in names.items():
            try:
                ticks, work_area = open_ticks(path), self._folder.reference.work_area
                observations = observe(ticks, self._extractor, work_area, self._folder.finder, progress)
            except UnreadableError as error:
                problems.append(str(error).rstrip("."))
                continue
            progress.say(f"Matching the frames of {name} to the steps.")
            aligned, videos[name] = align_recording(observations, self._matcher), ticks
            check, rows = self._checked(name, aligned, observations.in_view, ticks.timeline.damage)
            checks, steps = [*checks, check], steps + rows
        if not checks:
            raise UnreadableError(f"{problems[0]}.")
        check = ProcedureCheck.of_folder(video.absolute().name, checks, problems) if video.is_dir() else checks[0]
        return self._written(check, steps, videos)

    def follow_live(
        self,
        stream: Generator[tuple[int, float, Array], None, None],
        name: str,
        tell: Callable[[StepChange], None],
        damage: str = "",
        alert: Callable[[Alert], None] = lambda _: None,
    ) -> ProcedureCheck:
        """`tell` is called once each new step is seen, and `alert` at each fault. Neither has seen a later frame."""
        finder, aligner = self._folder.finder, LiveAligner(self._matcher)
        features, has_begun = LiveFeatures(self._extractor, self._folder.reference), False
        in_view, detected_at = np.zeros(len(self._folder.known_objects), bool), -np.inf
        rows: list[tuple[int, float, Array, Array]] = []
        latest: NumberedStep | None = None
        announcer, told = Announcer(len(self.steps)), None
        unseen, last_wait_s = 0, 0.0

        def timed() -> Generator[tuple[int, float, Array], None, None]:
            """No later frame shows the gap if the camera is lost and never comes back."""
            nonlocal last_wait_s
            with closing(stream):
                asked = monotonic()
                for frame in stream:
                    yield frame
                    asked = monotonic()
                last_wait_s = monotonic() - asked

        for tick, picture in _at_ticks(timed()):
            if rows and (gap := tick - len(rows)) > MAX_GAP_S * FPS:
                damage = damage or f"it has no frames for {gap / FPS:.0f} s from {len(rows) / FPS:.0f} s on"
                rows += [(NO_MATCH, 0.0, np.zeros_like(in_view), np.zeros_like(rows[-1][3]))] * gap
                unseen += gap
                announcer.lose_sight()
            if finder and tick >= detected_at + detection_interval(finder):
                in_view, detected_at = objects_in(picture, finder), tick
            label, probability = aligner.step(features.step(picture), in_view)
            ready = self._presence(in_view[None]).together(self._folder.procedure.start)
            # Work that is plainly past the first step has begun, whatever is in view.
            has_begun = has_begun or (label >= 0 and (ready is None or ready[0] or label > 0))
            label = label if has_begun or label == NO_MATCH else WAITING
            if label == NO_MATCH:
                announcer.lose_sight()
            for fault, at in announcer.step(aligner.judge.belief) if label >= 0 else ():
                alert(Alert(tick / FPS, fault, self.steps[at]))
            if (seen := announcer.announced if label >= 0 else label) not in (None, told):
                told, latest = seen, self.steps[seen] if seen is not None and seen >= 0 else latest
                tell(StepChange(tick / FPS, latest if label >= 0 else None, self._after(latest), label != NO_MATCH))
            rows += [(label, probability, in_view, aligner.log_likelihood.astype(np.float16))] * (tick + 1 - len(rows))
        if not rows:
            raise InputError(f"{name} gave no frames.")
        if last_wait_s > MAX_GAP_S:
            damage = damage or f"it has no frames for {last_wait_s:.0f} s from {len(rows) / FPS:.0f} s on"
        labels, probabilities, objects, log_likelihood = map(np.array, zip(*rows, strict=True))
        for at, start, end in segments_of(labels):
            if at >= 0 and end - start < _PASSING * self._matcher.usual_ticks[at]:
                labels[start:end] = WAITING
        aligned = Alignment(labels, probabilities, is_evident(log_likelihood, labels))
        check, steps = self._checked(name, aligned, objects, damage)
        check.no_match_s -= unseen / FPS
        return self._written(check, steps, {})

    def _after(self, step: NumberedStep | None) -> NumberedStep | None:
        later = self._all[self._all.index(step) + 1 :] if step else self._all
        return next((own for own in later if not own.entry.steps), None)

    def _presence(self, in_view: Array) -> ObjectPresence:
        return ObjectPresence(self._folder.known_objects, in_view)

    def _checked(self, name: str, aligned: Alignment, in_view: Array, damage: str) -> tuple[ProcedureCheck, list[Step]]:
        labels, probabilities = aligned.labels, aligned.probabilities
        procedure, seen = self._folder.procedure, self._presence(in_view)
        done = [own for own in segments_of(labels) if own[0] >= 0]
        named = dict.fromkeys([*procedure.start, *(own for step in self._all for own in step.objects), *procedure.stop])
        check = ProcedureCheck(
            title=procedure.title,
            video=name,
            seconds=len(labels) / FPS,
            no_match_s=(labels == NO_MATCH).sum() / FPS,
            attempts=attempts_of(procedure, self.steps, aligned, seen, is_whole=not damage),
            unchecked_steps=[step.label for step in self._all if not step.entry.frames and not step.entry.steps],
            unchecked_objects=[own for own in named if not seen.of([own])],
            damage=damage,
        )
        for attempt in check.attempts:
            attempt.video = name
        return check, [
            Step(
                name,
                start / FPS,
                end / FPS,
                self.steps[at].label,
                confidence=round(probabilities[start:end].mean(), 3),
                doubt=NOT_SURE * (_result_at(check, at, start / FPS) != "done"),
            )
            for at, start, end in done
        ]

    def _written(self, check: ProcedureCheck, steps: list[Step], videos: dict[str, Ticks]) -> ProcedureCheck:
        page, stored = report_paths(self._out)
        write_stored(stored, check)
        write_atomically(page, check_page(check, steps, self.steps, self._folder, videos))
        write_predictions(self._out, self._naming.given_to(steps))
        return check


def _result_at(check: ProcedureCheck, position: int, time_s: float) -> str:
    """A step's result in the last attempt that had begun it by then."""
    results = (attempt.steps[position] for attempt in reversed(check.attempts))
    return next(own.result for own in results if own.start_s is not None and own.start_s <= time_s)


def _at_ticks(stream: Generator[tuple[int, float, Array], None, None]) -> Iterator[tuple[int, Image.Image]]:
    """Ticks are passed over where the frames are further apart."""
    wanted = 0
    for _, time, pixels in prefetched(stream):
        if (tick := int(time * FPS + 0.005)) >= wanted:
            wanted = tick + 1
            yield tick, Image.fromarray(pixels)
