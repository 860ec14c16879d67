"""What a run was asked to do, which is the content of run.json, and how its classes keep their ids."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.files import fingerprint
from labelfactory.core.recipe import Recipe, Region
from labelfactory.core.remote import Location, RemoteFile
from labelfactory.core.stored import KeepsKeys, stored_as
from labelfactory.core.wording import counted
from labelfactory.media.sampling import Sampling
from labelfactory.run.choice import Choice, Fitted, from_format_4

JOB_FORMAT: Final = 6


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
    # Set where its crops are the proposer's guesses from its name, and false if those were poor. Format 5 has none.
    guess_is_sure: bool | None = None
    # It was added in the editor, and has no crops until the next `expand`. Format 5 has none.
    is_added: bool = False


class TrainedDetector(KeepsKeys):
    """What a run of `detect` needs to know of its model, even when that is gone."""

    path: Path
    digest: str
    architecture: str
    classes: list[str]
    threshold: Annotated[float, stored_as("cut")]
    # In a run of `check`, a label file stands in the model's place. Format 5 has no such runs.
    is_labels: bool = False


class UsersSource(BaseModel):
    """A model or a file of predictions that the user gave to `expand`."""

    path: Path
    digest: str
    # Those of the run's classes that it has, and for a model which of its outputs each is.
    classes: list[str]
    outputs: list[int] = []
    # It holds until one has been chosen on labelled frames.
    threshold: float

    @property
    def key(self) -> str:
        return fingerprint([self.digest, self.classes, self.outputs])

    def taken_from(self, found: Boxes) -> Boxes:
        """Its boxes of the run's classes, whose `class_id` becomes a position among those."""
        rows, positions = np.nonzero(found["class_id"][:, None] == np.array(self.outputs))
        return found.take(rows).with_columns(class_id=positions.astype(np.int32))


class Origin(BaseModel):
    """Where in the footage a template was cut from."""

    crop: str
    digest: str
    index: int
    time_s: float | None
    corners: Region


class Job(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Literal[1, 2, 3, 5, 6] = JOB_FORMAT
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
    # By digest, the videos that keep an earlier command's higher rate. None is every frame. Format 4 has none.
    rates: dict[str, Fraction | None] = {}
    # False while the dense source does all the work, so that the run has no plan. Formats 1 to 5 always have one.
    uses_proposer: bool = True
    # By the name of their source of candidates, which is `model` or `predictions`. Format 5 has none.
    users_sources: dict[str, UsersSource] = {}

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        return from_format_4(stored) if isinstance(stored, dict) and stored.get("format") == 4 else stored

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
            class_id: part.name
            for class_id, part in enumerate(self.classes)
            if part.crops or part.is_added or part.name in detected
        }

    @property
    def unsure_classes(self) -> list[int]:
        """Those whose name found nothing for sure, and that no labelled frame has taught since."""
        tried = {class_id for class_id, own in self.choice.by_class.items() if own.leading.examples}
        return [key for key in self.present_classes if self.classes[key].guess_is_sure is False and key not in tried]

    @property
    def sampling_in_words(self) -> str:
        return f"{self.sampling}" + f" (more for {counted(len(self.rates), 'earlier video')})" * bool(self.rates)

    @property
    def pilot_notice(self) -> str:
        """The sentence that goes with everything made from a pilot, or nothing."""
        return f"This is a pilot, which covers only part of the footage: {self.sampling}." * self.sampling.is_pilot

    @property
    def models(self) -> dict[str, str]:
        """The fingerprint of each model that ran on the footage, by its name."""
        if self.detector:
            return {self.detector.architecture: self.detector.digest}
        first = self.first_models * (self.first_source in self.candidate_sources)
        fitted = {name: revision for fit in self.fits.values() for name, revision in fit.models.items()}
        in_use = [own for name, own in self.users_sources.items() if name in self.candidate_sources]
        return {name: self.revisions[name] for name in first} | {own.path.name: own.digest for own in in_use} | fitted

    @property
    def is_before_trials(self) -> bool:
        return self.format < 4

    @property
    def first_source(self) -> str:
        """The source of candidates that labels each class that has not been tried, and that embeds the templates."""
        if self.detector:
            return "labels" if self.is_check else "detector"
        return "proposer" if self.uses_proposer else "dense"

    @property
    def is_check(self) -> bool:
        return self.detector is not None and self.detector.is_labels

    @property
    def command(self) -> str:
        return "check" if self.is_check else "detect" if self.detector else "expand"

    @property
    def needs_no_fit(self) -> bool:
        """Whether every class has a source that can label it before anything is known."""
        return self.uses_proposer or all(map(self.users_source_of, self.present_classes))

    def users_source_of(self, class_id: int) -> str | None:
        """The user's own source that labels a class until it has been tried."""
        return next((name for name in self.users_sources if self.can_label(name, class_id)), None)

    def can_label(self, source: str, class_id: int) -> bool:
        if self.classes[class_id].is_added:
            return source == "dense"
        return source not in self.users_sources or self.classes[class_id].name in self.users_sources[source].classes

    @property
    def first_models(self) -> list[str]:
        """Those that the first source needs."""
        return self.recipe.models if self.uses_proposer else [self.recipe.dense.model]

    def weight_of(self, source: str, class_id: int) -> float:
        if (own := self.choice.by_class.get(class_id)) is None and self.classes[class_id].is_added:
            return 0
        return (
            own.weights.get(source, 0.0)
            if own
            else float(source == (self.users_source_of(class_id) or self.first_source))
        )

    @property
    def candidate_sources(self) -> list[str]:
        """Those that have weight for some class, and so are run on every frame."""
        names = dict.fromkeys([self.first_source, *self.users_sources, *self.choice.fits])
        return [name for name in names if any(self.weight_of(name, class_id) for class_id in self.present_classes)]

    @property
    def fits(self) -> dict[str, Fitted]:
        """Those that are in use."""
        return {name: self.choice.fits[name] for name in self.candidate_sources if name in self.choice.fits}

    @property
    def plan_key(self) -> str:
        """The name of the folder that holds the embedded templates, and the proposer's evidence."""
        return self.reused_plan or self.own_plan_key

    @property
    def own_plan_key(self) -> str:
        """Changes with whatever changes the plan. Names, paths, sampling and deciding do not."""
        if self.detector:
            return fingerprint([self.detector.digest, self.detector.threshold])
        recipe, classes = self.recipe, [part for part in self.classes if not part.is_added]
        return fingerprint(
            {
                "crops": [sorted(part.crops) for part in classes],
                "look_alikes": sorted(self.look_alikes),
                "prompts": [recipe.prompts.get(part.name) for part in classes],
                "models": [self.revisions[name] for name in self.first_models],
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
