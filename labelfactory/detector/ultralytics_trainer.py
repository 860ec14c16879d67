"""Training YOLOv5 or YOLO11 with Ultralytics, an optional extra because it is AGPL."""

import csv
import importlib.util
import os
import shutil
import sys
from contextlib import chdir, redirect_stdout
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.detector.examples import Examples
from labelfactory.detector.framing import Framing
from labelfactory.formats.yolo_writing import label_lines
from labelfactory.media.photos import read_photo
from labelfactory.run.pictures import painted_out
from labelfactory.training.history import Budget, History, ValidationCheck

if TYPE_CHECKING:
    from labelfactory.models.device import Device

_BATCH = 8
_MAX_EPOCHS = 300


def fit_ultralytics(
    model: str,
    examples: Examples,
    framing: Framing,
    budget: Budget,
    device: "Device",
    work: Path,
    seed: int,
    out: Path,
    progress: Progress,
) -> History:
    """Write the best weights to `out` as ONNX. Training that an earlier call left in `work` goes on."""
    model, work, out = str(Path(model).resolve()) if Path(model).exists() else model, work.resolve(), out.resolve()
    work.mkdir(exist_ok=True)
    # By default it installs packages, sends analytics, and keeps settings in the user's home.
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(work), YOLO_VERBOSE="false")
    last, results = work / "train" / "weights" / "last.pt", work / "train" / "results.csv"
    with chdir(work), redirect_stdout(sys.stderr):
        ultralytics: Any = importlib.import_module("ultralytics")
        ultralytics.settings.update(sync=False)
        _restrict_unpickling()
        # Its own check of mixed precision downloads a model. Ours has been made in choosing the device.
        trainers: Any = importlib.import_module("ultralytics.engine.trainer")
        trainers.check_amp = lambda _: device.name.startswith("cuda") and device.dtype.itemsize == 2
        if last.exists():
            _vet_stored_pickles(ultralytics, work)
        network = _load(ultralytics, str(last) if last.exists() else model)
        network.add_callback(
            "on_fit_epoch_end",
            lambda trainer: progress.say(f"Epoch {trainer.epoch + 1}: validation {trainer.fitness or 0:.3f}."),
        )
        steps_an_epoch = -(-len(examples.train) // _BATCH)
        if not last.exists():
            _require_whole(network.model, model)
            network.train(
                data=_write_dataset(examples, work / "data"),
                imgsz=framing.long_side,
                batch=_BATCH,
                epochs=-(-budget.steps // steps_an_epoch) if budget.steps else _MAX_EPOCHS,
                time=budget.seconds and budget.seconds / 3600,
                fliplr=0.5 if len(examples.classes) == 1 else 0,
                device=device.name,
                seed=seed,
                project=work,
                exist_ok=True,
                plots=False,
            )
        elif network.ckpt.get("epoch", -1) >= 0:  # A finished training's is -1.
            progress.say("Resuming.")
            network.train(resume=True)
        exported = ultralytics.YOLO(last.with_name("best.pt")).export(format="onnx", dynamic=True, simplify=False)
    import onnx  # It is slow to import, and every command that may learn imports this module.

    graph = onnx.load(exported)
    # Its notes name this machine's folders. The licence stays.
    onnx.helper.set_model_props(graph, {note.key: note.value for note in graph.metadata_props if note.key == "license"})
    onnx.save(graph, out)
    return _history(results, steps_an_epoch)


def require_same_classes(examples: Examples) -> None:
    """A YOLO label file cannot say that a class was not looked for."""
    labelled = set.intersection(*(set(own.class_ids) for own in (*examples.train, *examples.val)))
    if lacking := [name for class_id, name in enumerate(examples.classes) if class_id not in labelled]:
        raise InputError(
            f"The datasets do not all label {', '.join(lacking)}, and Ultralytics would learn the unlabelled parts as "
            "background. Use the default trainer, or leave each such class out with --without NAME."
        )


def _restrict_unpickling() -> None:
    """A .pt file can otherwise run code. ULTRALYTICS_SAFE_LOAD sets this flag too, but only before the first import."""
    tasks: Any = importlib.import_module("ultralytics.nn.tasks")
    if not hasattr(tasks, "SAFE_LOAD"):
        raise InputError("This Ultralytics cannot read a checkpoint without running its code. Install a newer one.")
    tasks.SAFE_LOAD = True


def _vet_stored_pickles(ultralytics: Any, work: Path) -> None:
    """Ultralytics reads its caches of labels, and at the end its best weights, with no restriction."""
    for cache in work.glob("data/labels/*.cache"):
        cache.unlink()
    for weights in work.glob("train/weights/best.pt"):
        _load(ultralytics, str(weights))


def _load(ultralytics: Any, model: str) -> Any:
    try:
        return ultralytics.YOLO(model, task="detect")
    except Exception as error:  # It raises many kinds, for a wrong name and for a failed download.
        raise InputError(
            f"Ultralytics cannot load {model} ({str(error).strip().partition(chr(10))[0]}). "
            "Give --model a .pt file that you have downloaded, or yolo11n.yaml to start from random weights."
        ) from None


def _require_whole(loaded: Any, name: str) -> None:
    """Ultralytics trains a new network from the checkpoint's plan, and copies in only the weights that fit."""
    from labelfactory.models.weights import require_filled, unfilled  # It imports torch.

    planned = type(loaded)(deepcopy(loaded.yaml), verbose=False)
    # This also gives the class branch the checkpoint's width, which fine-tuning may have kept from another plan.
    planned.load(loaded, verbose=False)
    require_filled(name, unfilled(planned.state_dict(), loaded.state_dict()))


def _write_dataset(examples: Examples, folder: Path) -> str:
    """One dataset in the joined class ids. Ultralytics cannot ignore a region, so those are painted out."""
    shutil.rmtree(folder, ignore_errors=True)
    for split, own in (("train", examples.train), ("val", examples.checked)):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for number, example in enumerate(own):
            picture = painted_out(read_photo(example.path), example.ignored, example.boxes.xyxy)
            picture.save(folder / "images" / split / f"{number}.jpg", quality=95)
            rows = zip(example.boxes["class_id"].tolist(), example.boxes.xyxy.tolist(), strict=True)
            (folder / "labels" / split / f"{number}.txt").write_text(label_lines(rows, example.size))
    entry = {"train": "images/train", "val": "images/val", "nc": len(examples.classes)}
    (folder / "data.yaml").write_text(yaml.safe_dump(entry))
    return str(folder / "data.yaml")


def _history(results: Path, steps_an_epoch: int) -> History:
    with results.open() as file:
        rows = [{name.strip(): float(value) for name, value in row.items()} for row in csv.DictReader(file)]
    checks = [
        ValidationCheck(
            step=int(row["epoch"]) * steps_an_epoch,
            seconds=row["time"],
            loss=sum(value for name, value in row.items() if name.startswith("train/")),
            quality=row["metrics/mAP50(B)"],
        )
        for row in rows
    ]
    best = max(reversed(range(len(rows))), key=lambda at: rows[at]["metrics/mAP50-95(B)"])
    return History(steps=checks[-1].step, seconds=checks[-1].seconds, checks=checks, best_step=checks[best].step)
