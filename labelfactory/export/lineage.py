"""What a dataset says of where it came from, which a model that is trained on it says in turn."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from labelfactory.core.files import fingerprint
from labelfactory.core.wording import counted
from labelfactory.run.decisions import Decisions
from labelfactory.run.job import Job


class HeldOutFrames(BaseModel):
    """A test set. Its name follows from which frames it has."""

    name: str
    frames: int


class Lineage(BaseModel):
    # In a model's card, the name of the file or folder that it was trained on.
    name: str = ""
    # The rest is known only of labelfactory's own datasets.
    run_id: str = ""
    version: str = ""
    recipe: dict[str, Any] = {}
    test_set: HeldOutFrames | None = None

    @classmethod
    def of(cls, decisions: Decisions, version: str) -> "Lineage":
        frozen = sorted(decisions.verdicts.test)
        return cls(
            run_id=decisions.job.run_id,
            version=version,
            recipe=settings_of(decisions.job),
            test_set=HeldOutFrames(name=fingerprint(frozen)[:10], frames=len(frozen)) if frozen else None,
        )

    @property
    def title(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    @property
    def on_test_set(self) -> str:
        if self.test_set is None:
            return "no test set"
        return f"the test set {self.test_set.name}, of {counted(self.test_set.frames, 'frame')}"


def settings_of(job: Job) -> dict[str, Any]:
    """The settings that had a say in the job's labels."""
    settings = job.recipe.model_dump(mode="json", include={"cameras", "dataset"} if job.detector else None)
    return {key: without_paths(value) for key, value in settings.items()}


def without_paths(value: object) -> object:
    """A card travels with its dataset, and should not describe the machine that made it."""
    if isinstance(value, dict):
        return {key: without_paths(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [without_paths(inner) for inner in value]
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
