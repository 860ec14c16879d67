"""Datasets in, a model folder out."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from labelfactory.core.arrays import spread
from labelfactory.core.errors import InputError
from labelfactory.core.extras import require_extra
from labelfactory.core.files import file_digest, fingerprint
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.stored import write_stored
from labelfactory.core.wording import counted
from labelfactory.detector.card import MODEL_NAME, DetectorCard, Preprocessing
from labelfactory.detector.examples import Examples, read_examples
from labelfactory.detector.fixed_size import FIXED_NAME, fixed_size_for, write_fixed_size
from labelfactory.detector.framing import Framing, framing_for
from labelfactory.detector.inference import find_boxes
from labelfactory.detector.limits import LIMITS_NAME, Limits
from labelfactory.detector.reporting import write_detector_report
from labelfactory.detector.runtimes import load_runtime
from labelfactory.detector.seen import SEEN_NAME, write_seen
from labelfactory.detector.ultralytics_trainer import fit_ultralytics, require_same_classes
from labelfactory.detector.validating import FLOOR, Validation
from labelfactory.export.lineage import Lineage
from labelfactory.training.history import Budget, History
from labelfactory.training.model_folder import CARD_NAME, REPORT_NAME, training_in

CPU_MINUTES = 15
FILE_NAMES = (MODEL_NAME, FIXED_NAME, SEEN_NAME, LIMITS_NAME, REPORT_NAME, CARD_NAME)
# On a GPU, with no time given: so many steps an image, within limits.
_STEPS_AN_IMAGE, _STEP_RANGE = 10, (4000, 40_000)
# Of the time given, this is kept for writing the model and the report.
_FINISHING_S = 40
_MAX_VALIDATED = 300
_FROM_PILOT = " It was trained on a pilot, which covers only part of the footage."


class DetectorSettings(BaseModel):
    minutes: float | None = None
    # For training that can be repeated exactly, since a time's worth of steps varies.
    steps: int | None = None
    seed: int = 0
    # The default is MobileNetV3. ResNet-18 takes four times as long for each frame.
    backbone: Literal["mobilenet", "resnet"] | None = None
    # An Ultralytics model to train in place of the default detector, such as yolo11n.pt.
    ultralytics: str | None = None
    device: str = "auto"
    precision: str = "auto"
    # Classes to leave out. Their boxes are neither taught, nor taught as background.
    without: list[str] = []


def train_on_datasets(
    datasets: Sequence[Path],
    out: Path,
    settings: DetectorSettings | None = None,
    progress: Progress = SILENT,
    media_root: Path | None = None,
    lineage: Sequence[Lineage] = (),
) -> DetectorCard:
    """Each dataset is a run, or labels with their pictures. Calling it again after a kill resumes."""
    started, settings = time.monotonic(), settings or DetectorSettings()
    if settings.minutes is not None and not 0 < settings.minutes < float("inf"):
        raise InputError("--minutes must be a number above 0.")
    if settings.ultralytics:
        require_extra("ultralytics")
    examples = read_examples(datasets, settings.without, progress, media_root)
    if settings.ultralytics:
        require_same_classes(examples)
    framing = framing_for(examples.train, examples.frame_size)

    # These import torch, which a mistake in the input should not wait for.
    from labelfactory.detector.fitting import fit, write_onnx
    from labelfactory.models.device import choose_device

    device = choose_device(settings.device, settings.precision)
    with training_in(out, FILE_NAMES, DetectorCard) as work:
        describe = partial(_describe, work, examples, framing, device.name, lineage)
        images = counted(len(examples.train), "image")
        progress.say(f"Training on {images}, at a longer side of {framing.long_side} px ({device}).")
        budget = _budget(settings, len(examples.train), device.is_cpu, time.monotonic() - started)
        key, former_key = _key(examples, settings), _former_key(examples, settings)
        if name := settings.ultralytics:
            folder = work / (former_key if (work / former_key).exists() else key)
            history = fit_ultralytics(
                name, examples, framing, budget, device, folder, settings.seed, work / MODEL_NAME, progress
            )
            return describe(f"Ultralytics {Path(name).stem} (AGPL-3.0)", history)
        checkpoint = work / "checkpoint.safetensors"
        network, history = fit(
            examples, framing, settings.backbone, budget, device, checkpoint, key, former_key, settings.seed, progress
        )
        write_onnx(network, work / MODEL_NAME)
        return describe(network.architecture, history)


def _key(examples: Examples, settings: DetectorSettings) -> str:
    """What the training depends on, however the command spells it."""
    untaught = [[own.ignored.tolist(), own.class_ids] for own in (*examples.train, *examples.val)]
    minutes = settings.minutes or (None if settings.steps else CPU_MINUTES)
    start = settings.ultralytics
    if start and Path(start).is_file():
        # Ultralytics reads a plan's size from its file's name.
        start = file_digest(Path(start)) + Path(start).name * (Path(start).suffix != ".pt")
    return fingerprint(
        [examples.fingerprint, untaught, minutes and float(minutes), settings.steps, settings.seed, start]
    )


def _former_key(examples: Examples, settings: DetectorSettings) -> str:
    """The key in checkpoints that earlier releases stored."""
    named = settings.model_dump(include={"minutes", "steps", "seed", "ultralytics", "without"})
    return fingerprint([examples.fingerprint, named])


def _budget(settings: DetectorSettings, images: int, on_cpu: bool, used_s: float) -> Budget:
    minutes = settings.minutes or (CPU_MINUTES if on_cpu and not settings.steps else None)
    if minutes is None:
        return Budget(steps=settings.steps or min(max(_STEPS_AN_IMAGE * images, _STEP_RANGE[0]), _STEP_RANGE[1]))
    return Budget(seconds=max(60 * minutes - used_s - _FINISHING_S, 30 * minutes), steps=settings.steps)


def _describe(
    work: Path,
    examples: Examples,
    framing: Framing,
    device: str,
    lineage: Sequence[Lineage],
    architecture: str,
    history: History,
) -> DetectorCard:
    """The threshold and the scores come from the ONNX file, since that is what will be run."""
    find = partial(find_boxes, infer=load_runtime(work / MODEL_NAME, device=device)[1], framing=framing, floor=FLOOR)
    validation = Validation.run(find, [examples.checked[at] for at in spread(len(examples.checked), _MAX_VALIDATED)])
    threshold = validation.best_threshold()
    card = DetectorCard(
        architecture=architecture,
        classes=examples.classes,
        preprocessing=Preprocessing(**dict(framing)),
        threshold=threshold,
        dataset_fingerprint=examples.fingerprint,
        model_digest=file_digest(work / MODEL_NAME),
        train_images=len(examples.train),
        val_images=len(examples.val),
        scored_against=_scored_against(examples) + _FROM_PILOT * examples.from_pilot,
        overall=validation.score(threshold),
        by_class={name: validation.score(threshold, class_id) for class_id, name in enumerate(examples.classes)},
        training=history,
        frames_seen=examples.frames,
        videos_seen=examples.videos,
        frame_size=examples.frame_size,
        trained_on=list(lineage),
    )
    write_fixed_size(work / MODEL_NAME, fixed_size_for(framing, examples.frame_size or examples.train[0].size))
    write_seen(work / SEEN_NAME, [*examples.train, *examples.val])
    limits = Limits.of([*examples.train, *examples.val], len(examples.classes), framing.short_side is not None)
    limits.save(work, card.model_digest)
    write_detector_report(work / REPORT_NAME, card, validation)
    write_stored(work / CARD_NAME, card)
    return card


def _scored_against(examples: Examples) -> str:
    if not examples.has_val:
        return "With no validation labels, the threshold and scores come from the training images, and are too high."
    made = [example.machine_labels for example in examples.val if example.machine_labels is not None]
    total = sum(len(example.boxes) for example in examples.val)
    if sum(made):
        return (
            f"Of the {total:,} validation labels, {sum(made):,} are machine-made and were not reviewed. "
            "So these scores show agreement with the machine, not accuracy."
        )
    if len(made) == len(examples.val):
        return "A reviewer accepted or drew every validation label. Parts that nobody labelled are not counted."
    return "These scores are against the dataset's own validation labels, whose origin labelfactory does not know."
