"""What a run was asked to do, which is the content of run.json, and how its classes keep their ids."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict

from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.core.recipe import Recipe, Region
from labelfactory.core.remote import Location, RemoteFile
from labelfactory.core.stored import KeepsKeys, stored_as
from labelfactory.media.sampling import Sampling


class Source(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    path: Path
    # The same path from the run folder, for when the two are moved together.
    path_from_run: Path
    # Set for a file behind a URL, whose paths then mean nothing.
    url: str = ""
    is_video: bool
    digest: str
    size: int
    modified_ns: int
    camera: str
    roi: Region | None
    # How many earlier sources have the same content.
    copy_number: int = 0
    # False where the file gave no frame at all; `problem` says why.
    readable: bool = True
    problem: str = ""
    # It went out of reach, or ended its workers, before all of its frames had been processed.
    unfinished: bool = False

    @property
    def location(self) -> Location:
        return RemoteFile(self.url) if self.url else self.path

    @property
    def copy_tag(self) -> str:
        """Tells apart the file names and box ids of sources with the same content."""
        return f"c{self.copy_number}" if self.copy_number else ""

    @property
    def content_key(self) -> str:
        """Sources with one key show the models the same pixels, so they share evidence."""
        return self.digest if self.roi is None else f"{self.digest}-{fingerprint(self.roi)[:8]}"


class PartClass(BaseModel):
    """Its id is its position in the job's list. A class whose folder is gone keeps its place, with no crops."""

    name: str
    crops: list[str]
    # The class that some of its first crops were moved out of.
    split_from: int | None = None


class TrainedDetector(KeepsKeys):
    """What a run of `detect` needs to know of its model, even when that is gone."""

    path: Path
    digest: str
    architecture: str
    classes: list[str]
    threshold: Annotated[float, stored_as("cut")]


class Origin(BaseModel):
    """Where in the footage a template was cut from."""

    crop: str
    digest: str
    index: int
    time_s: float | None
    corners: Region


class Trial(BaseModel):
    """How a source of candidates did for one class, on frames that it was not fitted on."""

    # The known parts, and how many of them it found.
    examples: int = 0
    found: int = 0
    # Its boxes on all the frames that were tried, known or not.
    accepted: int = 0
    doubtful: int = 0
    # On complete frames: its right boxes, and the sum of its boxes and the true ones.
    right: int = 0
    boxes_and_parts: int = 0

    @property
    def recall(self) -> float:
        return self.found / max(self.examples, 1)

    @property
    def f1(self) -> float:
        return 2 * self.right / max(self.boxes_and_parts, 1)


class ClassChoice(BaseModel):
    # The share of a box's score that comes from the dense source. The rest is the proposer's.
    dense_weight: float = 0.0
    proposer: Trial
    dense: Trial | None = None
    # Whether most of its known parts are on complete frames, so that precision can be judged too.
    is_complete: bool = False
    # The F1 of one source's boxes against the other's.
    agreement: float = 0

    @property
    def leading(self) -> Trial:
        return self.dense if self.dense and self.dense_weight >= 0.5 else self.proposer


class Choice(BaseModel):
    """Which source of candidates labels each class, and the evidence for that."""

    # The key of the dense source's fit, if one was made.
    fit: str = ""
    by_class: dict[int, ClassChoice] = {}
    # Fingerprints of the templates and settings, and the names of the batches of verdicts, that it was made from.
    basis: str = ""
    batches: list[str] = []
    # The run is older than the dense source. Its labels stay as they are until it is given something new.
    is_waiting: bool = False
    # What the fit took, and what its model takes for a frame, in seconds.
    fit_s: float = 0.0
    frame_s: float = 0.0

    def weight_of(self, class_id: int) -> float:
        return self.by_class[class_id].dense_weight if class_id in self.by_class else 0


class Job(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Literal[1, 2, 3, 4] = 4
    # Fixed by the run's first job. It keeps one run's export from replacing another's.
    run_id: str
    classes: list[PartClass]
    look_alikes: list[str]
    sources: list[Source]
    sampling: Sampling
    recipe: Recipe
    # A fingerprint of each model's content, by the name that the recipe gives it.
    revisions: dict[str, str]
    # What is wrong with the templates, in sentences.
    findings: list[str] = []
    # Set last, once the dataset and the report are written.
    finished: bool = False
    # Set in a run of `detect`, which has no templates and no plan. Format 1 has no such runs.
    detector: TrainedDetector | None = None
    # Whether boxes may be carried between keyframes. Formats 1 and 2 never did.
    carry: bool = False
    # Formats 1 to 3 have none of the rest.
    # The frames that came with labels, by their source's digest. They are sampled whatever the sampling is.
    labeled_frames: dict[str, list[int]] = {}
    # The key of an earlier plan whose evidence serves these templates too.
    reused_plan: str = ""
    origins: list[Origin] = []
    # A fingerprint of the crops and frames that `origins` were sought among.
    origins_key: str = ""
    choice: Choice = Choice()
    # Those that it replaced, with the latest last. Undoing the verdicts of a fit goes back to one.
    earlier_choices: list[Choice] = []

    def updated(self, **fields: object) -> Self:
        return self.model_copy(update=fields)

    @property
    def class_names(self) -> list[str]:
        return [part.name for part in self.classes]

    @property
    def present_classes(self) -> dict[int, str]:
        """By id, without the classes whose folder is gone."""
        detected = self.detector.classes if self.detector else []
        return {
            class_id: part.name for class_id, part in enumerate(self.classes) if part.crops or part.name in detected
        }

    @property
    def pilot_notice(self) -> str:
        """The sentence that goes with everything made from a pilot, or nothing."""
        return f"This is a pilot, which covers only part of the footage: {self.sampling}." * self.sampling.is_pilot

    @property
    def models(self) -> dict[str, str]:
        """The fingerprint of each model that ran on the footage, by its name."""
        if self.detector:
            return {self.detector.architecture: self.detector.digest}
        names = [*self.recipe.models * self.uses_proposer, *[self.recipe.dense.model] * self.uses_dense]
        return {name: self.revisions[name] for name in names}

    @property
    def uses_dense(self) -> bool:
        return any(self.choice.weight_of(class_id) > 0 for class_id in self.present_classes)

    @property
    def uses_proposer(self) -> bool:
        """In a run of `detect`, the detector stands in the proposer's place."""
        return any(self.choice.weight_of(class_id) < 1 for class_id in self.present_classes)

    @property
    def fits_in_use(self) -> list[str]:
        """The sources that every frame needs candidates from: nothing for the proposer, and then the dense fit."""
        return [""] * self.uses_proposer + [self.choice.fit] * self.uses_dense

    @property
    def plan_key(self) -> str:
        """The name of the folder that holds the proposer's evidence."""
        return self.reused_plan or self.own_plan_key

    @property
    def own_plan_key(self) -> str:
        """Changes with whatever changes the plan. Names, paths, sampling and deciding do not."""
        if self.detector:
            return fingerprint([self.detector.digest, self.detector.threshold])
        recipe = self.recipe
        return fingerprint(
            {
                "crops": [sorted(part.crops) for part in self.classes],
                "look_alikes": sorted(self.look_alikes),
                "prompts": [recipe.prompts.get(name) for name in self.class_names],
                "models": [self.revisions[name] for name in recipe.models],
                "proposer": [recipe.proposer.kind, recipe.proposer.tiling],
                "crop_size": recipe.embedder.crop_size,
                "questions": recipe.captioner.questions if recipe.captioner.model else None,
                "mining": recipe.mining.model_dump(),
                "method": recipe.deciding.method,
            }
        )


def match_classes(earlier: Mapping[int, PartClass], now: Mapping[int, PartClass]) -> dict[int, int]:
    """The id in `now` of each earlier class that has one. A new name over a class's crops is that class, renamed."""
    ids: dict[int, int] = {}
    free = dict(now)
    # Unchanged crops come before names, so that two folders that swap names keep their ids.
    for matches in (_same_crops, _same_name, _shared_crops):
        for class_id, part in earlier.items():
            if class_id not in ids and (fitting := [key for key, other in free.items() if matches(part, other)]):
                ids[class_id] = next((key for key in fitting if free[key].name == part.name), fitting[0])
                del free[ids[class_id]]
    return ids


def unknown_rename(
    earlier: Mapping[int, PartClass], now: Mapping[int, PartClass], ids: Mapping[int, int]
) -> tuple[str, str] | None:
    """The names of a class that is gone and of one that is new. With no crops to go by, they may be one class."""
    gone = (part.name for class_id, part in earlier.items() if class_id not in ids)
    new = (part.name for class_id, part in now.items() if class_id not in ids.values())
    return next(zip(gone, new, strict=False), None)


def assign_class_ids(classes: Sequence[PartClass], earlier: Sequence[PartClass]) -> list[PartClass]:
    """Return `classes` in id order: the earlier ones in their places, and then the new."""
    ids = match_classes(dict(enumerate(earlier)), dict(enumerate(classes)))
    if earlier and not ids:
        raise InputError(
            f"This run labels {', '.join(part.name for part in earlier)}, and these templates share no class with it. "
            "Choose another --out."
        )
    taken = {part.name for part in classes}
    placed = [
        classes[ids[class_id]].model_copy(update={"split_from": part.split_from})
        if class_id in ids
        else PartClass(name=f"{part.name} (removed {class_id})" if part.name in taken else part.name, crops=[])
        for class_id, part in enumerate(earlier)
    ]
    for part in (part for number, part in enumerate(classes) if number not in ids.values()):
        parents = (class_id for class_id, other in enumerate(earlier) if _shared_crops(other, part))
        placed.append(part.model_copy(update={"split_from": next(parents, None)}))
    return placed


def _same_crops(part: PartClass, other: PartClass) -> bool:
    return bool(part.crops) and part.crops == other.crops


def _same_name(part: PartClass, other: PartClass) -> bool:
    return part.name == other.name


def _shared_crops(part: PartClass, other: PartClass) -> bool:
    return not set(part.crops).isdisjoint(other.crops)
