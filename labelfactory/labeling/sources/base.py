"""What every source of candidates does. To add one, subclass `CandidateSource` and list it in `registry.py`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from PIL import Image

from labelfactory.core.arrays import Array
from labelfactory.core.boxes import Boxes
from labelfactory.core.progress import Progress
from labelfactory.core.recipe import Recipe
from labelfactory.detector.runtimes import RuntimeName
from labelfactory.labeling.deciding.batch import CandidateBatch
from labelfactory.labeling.deciding.scorer import Scorer
from labelfactory.labeling.extraction.candidates import Candidates, FrameInput
from labelfactory.labeling.extraction.extractor import CandidateExtractor
from labelfactory.labeling.templates.folder import Templates
from labelfactory.labeling.trial import HeldOut, TrialFrames
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage
from labelfactory.run.frames import Frame
from labelfactory.run.job import Job
from labelfactory.run.shards import Shard
from labelfactory.run.verdicts.resolve import ResolvedVerdicts

if TYPE_CHECKING:
    from labelfactory.models.model_set import ModelSet


class Resources:
    """What one process lends to all of its sources. A model is loaded when it is first needed."""

    def __init__(self, run: Run, recipe: Recipe, runtime: RuntimeName = "auto") -> None:
        self.run, self.footage, self.runtime, self._recipe = run, run.footage(), runtime, recipe

    @cached_property
    def models(self) -> "ModelSet":
        from labelfactory.models.model_set import ModelSet  # It imports torch, which deciding never needs.

        return ModelSet(self._recipe)

    def close(self) -> None:
        self.footage.close()
        if "models" in vars(self):
            self.models.close()


class CandidateSource(ABC):
    """It is cheap to make, and stores whatever was costly. Its module must not import torch until a model is used."""

    # As it is stored in a job, and as messages call it.
    name: ClassVar[str]
    title: ClassVar[str]
    # What a frame takes on an ordinary CPU, until a fit has measured that.
    frame_s: ClassVar[float] = 0.5
    # It costs so little that no box of it is carried from a keyframe.
    sees_every_frame: ClassVar[bool] = False

    def __init__(self, job: Job, resources: Resources) -> None:
        self.job, self.run, self.resources = job, resources.run, resources

    @classmethod
    @abstractmethod
    def applies_to(cls, job: Job) -> bool: ...

    @abstractmethod
    def fit(self, frames: TrialFrames, progress: Progress) -> HeldOut:
        """Label each fold without learning from it, and then learn from all of them."""

    def glance(self, frames: TrialFrames) -> HeldOut:
        """Label the other frames in a fraction of a fit's time, if it has a way to."""
        return HeldOut()

    @abstractmethod
    def find(self, inputs: Sequence[FrameInput]) -> list[Candidates]:
        """Each frame's candidates in its camera's region, with an `embedding` and whatever the scorer needs."""

    @abstractmethod
    def scorer(self, sample: CandidateBatch, verdicts: ResolvedVerdicts, progress: Progress) -> Scorer: ...

    @property
    @abstractmethod
    def part_side(self) -> float:
        """The typical side of the smaller parts, in the footage's pixels."""

    @abstractmethod
    def embed(self, crops: Sequence[Image.Image]) -> Array:
        """Embed boxes that a hand-over's student found in its place."""

    def adopt(self, found: Boxes, class_ids: Array) -> Boxes:
        """Give a student's boxes the other columns that the scorer needs."""
        return found.with_columns(class_id=class_ids)

    @property
    def is_stored(self) -> bool:
        """Whether the fit that the job names, if any, is still there and whole."""
        return True

    @property
    def is_prepared(self) -> bool:
        """Whether all that it needs for the job's present templates is stored."""
        return True

    def prepare(self, templates: Templates | None, progress: Progress) -> None:  # noqa: B027
        """Make what is missing. Only `expand` has the templates' files."""

    def hard_classes(self) -> set[int]:
        """Those that it expects to fail on, even if none of their parts is known."""
        return set()

    @property
    def device(self) -> str:
        """What a worker should be given."""
        return self.job.recipe.device

    def describe(self) -> str:
        return f"Models: {', '.join(self.job.models)} ({self.resources.models.device})."

    def load(self) -> None:  # noqa: B027
        """Load the models now, so that their errors are not taken for those of a file of the media."""

    @cached_property
    def extractor(self) -> CandidateExtractor:
        self.load()
        return CandidateExtractor(self, self.part_side, self.resources.models.device.is_cpu)

    def extract(self, shard: Shard, footage: Footage) -> Iterator[Frame]:
        """Run afresh on every frame."""
        return self.extractor.extract_shard(shard, footage)
