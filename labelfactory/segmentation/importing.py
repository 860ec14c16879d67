"""Step tables from other programs' files: ELAN, Label Studio and MS-TCN."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from xml.etree import ElementTree

from labelfactory.core.errors import InputError, suggest
from labelfactory.core.files import read_text
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.steps import Step, require_no_overlap, write_steps
from labelfactory.core.table import MAX_TABLE_MB
from labelfactory.core.wording import Spellings, tidied
from labelfactory.media.catalogue import by_recording, recording_name
from labelfactory.media.sources import unique_names
from labelfactory.segmentation.tiers.elan import read_elan
from labelfactory.segmentation.tiers.label_studio import read_label_studio
from labelfactory.segmentation.tiers.tier import Notes, Tier


def import_steps(
    files: Sequence[Path], out: Path, tier: str | None = None, fps: float | None = None, progress: Progress = SILENT
) -> list[Step]:
    """`tier` chooses among ELAN's tiers or Label Studio's controls. `fps` turns frame numbers into times.

    `progress` is told what was left out, and what was assumed.
    """
    if out.exists():
        raise InputError(f"{out} exists, and may hold someone's work. Choose another --out.")
    steps = _shortened([step for file in files for step in _read(file, tier, fps, progress)])
    steps = _spelt_alike(steps, progress)
    _require_apart(steps, " and ".join(map(str, files)) if len(files) < 3 else "The files")
    ordered = [step for own in by_recording(steps, out).values() for step in own]
    write_steps(out, ordered)
    return ordered


def _spelt_alike(steps: Sequence[Step], progress: Progress) -> list[Step]:
    """A table may not have labels that differ only in case or spaces. Each gets its commonest spelling."""
    spellings = Spellings()
    for label, _ in Counter(tidied(step.label) for step in steps).most_common():
        if not label:
            raise InputError("A step's label has only characters that cannot be seen. Give it a name.")
        if (usual := spellings.of(label)) != label:
            progress.say(f"The label '{label}' is taken to be '{usual}'.")
    return [replace(step, label=spellings.of(step.label)) for step in steps]


def _shortened(steps: Sequence[Step]) -> list[Step]:
    """A video keeps only as many of its folders as tell it from the others."""
    places = {step.video: Path("/", recording_name(step.video)) for step in steps}
    depths = {place: len(Path(name).parts) for place, name in unique_names(dict.fromkeys(places.values(), 1)).items()}
    return [replace(step, video="/".join(step.video.split("/")[-depths[places[step.video]] :])) for step in steps]


def _read(file: Path, name: str | None, fps: float | None, progress: Progress) -> list[Step]:
    if (suffix := file.suffix.lower()) == ".bundle":
        return read_ms_tcn(file, fps or 1)
    if suffix not in (".eaf", ".json"):
        raise InputError(f"{file} is not ELAN's .eaf, Label Studio's .json export, or an MS-TCN .bundle.")
    text, notes = read_text(file, MAX_TABLE_MB), Notes()
    try:
        tiers = read_elan(text, file.stem, notes) if suffix == ".eaf" else read_label_studio(text, fps, notes)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    except (
        ElementTree.ParseError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ):
        made_by = "a whole ELAN file" if suffix == ".eaf" else "Label Studio's export in the format JSON or JSON-MIN"
        raise InputError(f"{file} is not {made_by}.") from None
    for sentence in notes.sentences():
        progress.say(f"{file}: {sentence}")
    tier = _chosen(tiers, name, file)
    # Where no tier was asked for, the others gave no steps, and their notes say why.
    for own in tiers.values() if name is None else [tier]:
        for sentence in own.notes.sentences():
            progress.say(f"{file}: {sentence}")
    # Each channel of a sound track has its own copy of a region.
    steps = list(dict.fromkeys(tier.steps))
    for step in (step for step in steps if not 0 <= step.start_s < step.end_s < math.inf):
        raise InputError(f"{file}: '{step.label}' in {step.video} runs from {step.start_s:g} s to {step.end_s:g} s.")
    _require_apart(steps, str(file))
    return steps


def _chosen(tiers: dict[str, Tier], name: str | None, file: Path) -> Tier:
    filled = {key: own for key, own in tiers.items() if own.steps or own.refusal}
    if name is None and len(filled) != 1:
        raise InputError(
            f"{file} has "
            + (f"the tiers {', '.join(filled)}. Choose one with --tier." if filled else "no steps with a label.")
        )
    if name is not None and name not in filled:
        raise InputError(f"{file} has no steps in a tier '{name}'. {suggest(name, filled)}")
    if (tier := filled[next(iter(filled)) if name is None else name]).refusal:
        raise InputError(f"{file}: {tier.refusal}")
    return tier


def _require_apart(steps: Sequence[Step], where: str) -> None:
    """These files have no rows, so the message names the steps."""
    ordered = sorted(steps, key=lambda step: (recording_name(step.video), step.start_s))
    for first, second in pairwise(ordered):
        try:
            if recording_name(first.video) == recording_name(second.video):
                require_no_overlap([first, second], Path(where))
        except InputError:
            raise InputError(
                f"{where}: in {second.video}, '{second.label}' starts at {second.start_s:g} s, before "
                f"'{first.label}' ends at {first.end_s:g} s. The steps of one recording cannot overlap."
            ) from None


def training_list(folder: Path, split: int | None) -> Path:
    """An MS-TCN folder's bundle of training recordings, or its folder of all labels where it has no splits."""
    if not (folder / "groundTruth").is_dir() or not (folder / "features").is_dir():
        raise InputError("Give --steps. Only an MS-TCN folder, with features/ and groundTruth/, needs none.")
    if split is None and not (folder / "splits").is_dir():
        return folder / "groundTruth"
    return folder / "splits" / f"train.split{split or 1}.bundle"


def read_ms_tcn(listing: Path, fps: float) -> list[Step]:
    """`listing` is a bundle in splits/, or the folder groundTruth."""
    if listing.is_dir():
        files = sorted(listing.glob("[!.]*.txt"))
    else:
        files = [listing.absolute().parent.parent / "groundTruth" / Path(name).name for name in _lines(listing)]
    steps = []
    for file in files:
        start = 0
        for label, lines in groupby(_lines(file)):
            end = start + len(list(lines))
            steps.append(Step(f"{file.stem}.npy", start / fps, end / fps, label, row=start + 1))
            start = end
    if not steps:
        raise InputError(f"{listing} lists no labelled recordings.")
    return steps


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path, MAX_TABLE_MB).splitlines() if line.strip()]
