"""The table of scenes. The terminal, `status --json`, the report and the dataset card all show this."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from pydantic import BaseModel

from labelfactory.core.wording import counted
from labelfactory.quality.audit import Audit
from labelfactory.quality.grades import Grade, is_tested, scene_grades
from labelfactory.run.choice import Tested
from labelfactory.run.decisions import Decisions
from labelfactory.run.scenes import NamedFrame

_NAMED_SOURCES, _NAMED_CLASSES = 2, 3


class SceneSummary(BaseModel):
    name: str
    sources: list[str]
    frames: int
    # None where that cannot be told: in a run of an earlier release, and with a detector of one.
    familiar: bool | None
    grades: dict[str, Grade]
    unfamiliar_frames: int
    # It is unfamiliar, or enough of its frames are to matter.
    has_unfamiliar_footage: bool
    labeled_frames: int
    novelty: float | None
    tested: bool
    # Of all classes, on complete frames that the machine had not learnt from.
    f1: float | None
    shown: NamedFrame | None

    @property
    def familiarity(self) -> str:
        if self.familiar and self.has_unfamiliar_footage:
            return f"in part: {self.unfamiliar_frames:,} frames are not"
        return {True: "yes", False: "no", None: "cannot tell"}[self.familiar]

    @property
    def grade_in_words(self) -> str:
        """The grade of most classes, and then the others."""
        by_grade = {own: [name for name, grade in self.grades.items() if grade == own] for own in reversed(Grade)}
        usual = max(by_grade, key=lambda grade: len(by_grade[grade]))
        others = [
            f"{grade}: {_some(names, _NAMED_CLASSES)}" for grade, names in by_grade.items() if names and grade != usual
        ]
        return "; ".join([usual, *others]) + ", untested" * (not self.tested)

    @property
    def sources_in_words(self) -> str:
        folders = {PurePosixPath(name).parent.as_posix() for name in self.sources}
        if len(self.sources) > _NAMED_SOURCES and len(folders) <= _NAMED_SOURCES and "." not in folders:
            return f"{counted(len(self.sources), 'file')} in {' and '.join(sorted(folders))}"
        return _some(self.sources, _NAMED_SOURCES)


def _some(names: Sequence[str], count: int) -> str:
    return ", ".join(names[:count]) + f" and {len(names) - count:,} more" * (len(names) > count)


def scene_summaries(decisions: Decisions, audit: Audit) -> list[SceneSummary]:
    scenes, grades = decisions.scenes, scene_grades(decisions, audit)
    return [
        SceneSummary(
            **scene.model_dump(exclude={"tested"}),
            tested=is_tested(scene, decisions),
            sources=scenes.sources[scene.name],
            grades=grades[scene.name],
            has_unfamiliar_footage=scene.has_unfamiliar_footage,
            f1=round(total.score, 3) if (total := Tested.total(scene.tested.values())).is_complete else None,
        )
        for scene in scenes.all
    ]


def scene_table(scenes: Sequence[SceneSummary]) -> tuple[list[str], list[list[object]]]:
    """The header and the rows. A run of `detect` has no labelled frames and no grades."""
    columns: dict[str, list[object]] = {
        "scene": [own.name for own in scenes],
        "frames": [own.frames for own in scenes],
        "familiar": [own.familiarity for own in scenes],
    }
    if any(own.grades for own in scenes):
        columns["labelled"] = ["" if own.familiar is None else own.labeled_frames for own in scenes]
        columns["F1"] = ["" if own.f1 is None else f"{own.f1:.2f}" for own in scenes]
        columns["grade"] = [own.grade_in_words for own in scenes]
    columns["footage"] = [own.sources_in_words for own in scenes]
    shown = {name: cells for name, cells in columns.items() if set(cells) != {""}}
    return list(shown), [list(row) for row in zip(*shown.values(), strict=True)]
