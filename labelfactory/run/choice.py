"""Which source of candidates labels each class, and what the trial found. It is stored with the job."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from pydantic import BaseModel

# From this F1 on left-out frames, more labelled frames have little to add.
NEAR_PERFECT_F1 = 0.95


class TrialCounts(BaseModel):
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


class Tested(NamedTuple):
    """How the machine's boxes of a class compared with people's, on frames that it had not learnt from."""

    frames: int = 0
    parts: int = 0
    found: int = 0
    # The sum of the IoUs of the parts that were found.
    overlap: float = 0
    # As in `TrialCounts`.
    right: int = 0
    boxes_and_parts: int = 0

    @classmethod
    def total(cls, each: Iterable["Tested"]) -> "Tested":
        return cls(*map(sum, zip(*each, strict=True)))

    @property
    def is_complete(self) -> bool:
        """Whether enough of it is from complete frames for precision to count."""
        return self.boxes_and_parts >= max(self.parts, 1)

    @property
    def score(self) -> float:
        """Its F1, or where precision is not known, its recall."""
        return 2 * self.right / self.boxes_and_parts if self.is_complete else self.found / max(self.parts, 1)


class ClassChoice(BaseModel):
    # By source, in the order in which they were tried: its share of a box's score, and how it did.
    weights: dict[str, float] = {}
    counts: dict[str, TrialCounts]
    # Whether most of its known parts are on complete frames, so that precision can be judged too.
    is_complete: bool = False
    # False where its known parts all lie in one fold, so that none could be found from the others.
    is_tested: bool = True
    # The F1 of the last source's boxes against those of the one that led before it.
    agreement: float = 0
    # How the leader did on each known frame, by its digest and index with a space between. Format 5 has none.
    by_frame: dict[str, Tested] = {}

    @property
    def leader(self) -> str:
        """The later source wins a tie."""
        return max(reversed(self.weights), key=self.weights.__getitem__)

    @property
    def leading(self) -> TrialCounts:
        return self.counts[self.leader]


class Fitted(BaseModel):
    """A source's fit on the known frames."""

    key: str
    # The fingerprint of each model that it rests on.
    models: dict[str, str] = {}
    # What the fit took, and what it takes for a frame, in seconds.
    fit_s: float = 0.0
    frame_s: float = 0.0
    # For the learning curve: the F1 on left-out frames of a fit on half as many. Format 5 has none.
    half_f1: float | None = None
    # The digest and time of each unlabelled frame whose guessed boxes it may have learnt.
    guessed_on: list[tuple[str, float | None]] = []
    # For a source that the user brought, the score from which its boxes are accepted.
    threshold: float | None = None


class Choice(BaseModel):
    # By source. Every source but the job's first has one, if it was tried.
    fits: dict[str, Fitted] = {}
    by_class: dict[int, ClassChoice] = {}
    # Pairs of classes of which the first lies inside the second.
    nests: list[tuple[int, int]] = []
    # Fingerprints of the templates and settings, and the names of the batches of verdicts, that it was made from.
    basis: str = ""
    batches: list[str] = []
    # The digest and time of each frame that it knew for its templates. Format 4 has none.
    crop_frames: list[tuple[str, float | None]] = []
    # The run is older than the trial. Its labels stay as they are until it is given something new.
    is_waiting: bool = False

    def results(self) -> dict[tuple[str, int], dict[int, Tested]]:
        """What the trial found on each frame, by its digest and index, and then by class id."""
        found: dict[tuple[str, int], dict[int, Tested]] = {}
        for class_id, own in self.by_class.items():
            for frame, tested in own.by_frame.items() if own.is_tested else ():
                digest, index = frame.split()
                found.setdefault((digest, int(index)), {})[class_id] = tested
        return found


def from_format_4(job: dict[str, Any]) -> dict[str, Any]:
    """A job of format 4 knows two sources, and has one weight for both."""
    model = job["recipe"]["dense"]["model"]

    def by_source(own: dict[str, Any]) -> dict[str, Any]:
        counts, share = {name: own[name] for name in ("proposer", "dense") if own[name]}, own["dense_weight"]
        return own | {"counts": counts, "weights": dict(zip(counts, (1 - share, share), strict=False))}

    def upgraded(choice: dict[str, Any]) -> dict[str, Any]:
        fit = choice | {"key": choice["fit"], "models": {model: job["revisions"].get(model, "")}}
        by_class = {class_id: by_source(own) for class_id, own in choice["by_class"].items()}
        return choice | {"fits": {"dense": fit} if choice["fit"] else {}, "by_class": by_class}

    earlier = list(map(upgraded, job.get("earlier_choices", [])))
    return job | {"format": 5, "choice": upgraded(job["choice"]), "earlier_choices": earlier}
