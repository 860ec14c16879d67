"""procedure.yaml: the file that a person edits."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator
from rapidfuzz.distance import OSA

from labelfactory.core.arrays import require_format
from labelfactory.core.errors import InputError
from labelfactory.core.recipe import OneOrMore, RecipeSection
from labelfactory.core.steps import BACKGROUND
from labelfactory.core.times import parse_time
from labelfactory.core.wording import Spellings
from labelfactory.core.yaml_file import Place, YamlFile

FORMAT, MAX_STEPS = 1, 100
Span = tuple[float, float]


def _seconds(typed: Any) -> Any:
    try:
        return float(parse_time(typed)) if isinstance(typed, str) else typed
    except InputError:
        raise ValueError("write a time such as 83.5, 1:23.5 or 1m23.5s") from None


def _span(typed: Any) -> Any:
    """A single time is a span of no length."""
    if not isinstance(typed, str):
        return typed
    times = [_seconds(part) for part in re.split(r"(?i)to|\.\.|[-\N{EN DASH}\N{EM DASH}]", typed, maxsplit=1)]
    if times[0] > times[-1]:
        raise ValueError("a span must end after it starts")
    return times[0], times[-1]


def _names(typed: Any) -> Any:
    return [name.strip() for name in re.split("[,;]", typed) if name.strip()] if isinstance(typed, str) else typed


Seconds = Annotated[float, BeforeValidator(_seconds)]
Names = Annotated[list[str], BeforeValidator(_names)]


class _Typed(BaseModel):
    model_config = RecipeSection.model_config

    @model_validator(mode="before")
    @classmethod
    def _without_empty_values(cls, typed: Any) -> Any:
        return {key: value for key, value in typed.items() if value is not None} if isinstance(typed, dict) else typed


class StepEntry(_Typed):
    name: str = Field(pattern=r"\S")
    text: str = ""
    objects: Names = []
    # These two are times in the expert's video.
    frames: Annotated[list[Annotated[Span, BeforeValidator(_span)]], OneOrMore] = []
    picture: Seconds | None = None
    seconds: Annotated[Seconds, Field(gt=0)] | None = None
    # A picture's path within the procedure's folder.
    illustration: str = ""
    steps: list[Self] = []


class Procedure(_Typed):
    format: int = FORMAT
    title: str = ""
    # The objects that are in view when work may begin, and when it is finished.
    start: Names = []
    stop: Names = []
    steps: list[StepEntry] = Field(min_length=1)


@dataclass(frozen=True)
class NumberedStep:
    """An entry, with what it has from those above it."""

    entry: StepEntry
    # Such as "3.2".
    number: str
    # In a step table.
    label: str
    objects: list[str]
    place: Place

    @property
    def usual_s(self) -> float:
        """0 where it is not known."""
        return _usual_seconds(self.entry)


def _usual_seconds(entry: StepEntry) -> float:
    own = sum(end - start for start, end in entry.frames)
    return entry.seconds or own or sum(map(_usual_seconds, entry.steps))


def numbered_steps(entries: Sequence[StepEntry], above: NumberedStep | None = None) -> Iterator[NumberedStep]:
    """Each step, followed by its sub-steps."""
    for at, entry in enumerate(entries):
        number, label, objects, place = str(at + 1), entry.name.strip(), entry.objects, ("steps", at)
        if above:
            number, label, objects = f"{above.number}.{number}", f"{above.label} / {label}", above.objects + objects
        yield (
            step := NumberedStep(
                entry, number, label, list(dict.fromkeys(objects)), (above.place if above else ()) + place
            )
        )
        yield from numbered_steps(entry.steps, step)


def require_known_format(file: YamlFile) -> None:
    if isinstance(file.content, dict) and str(found := file.content.get("format")).isdecimal():
        require_format(file.path, int(str(found)), FORMAT)


def read_procedure(path: Path, video_s: float, known_objects: Sequence[str]) -> Procedure:
    """`video_s` is the length of the expert's video."""
    file = YamlFile(path, fold_keys=True)
    require_known_format(file)
    for place in (place for place in file.cut_short if {"title", "name", "text", "objects"} & set(place)):
        raise file.mistake(place, "what follows # would be lost. Put quotes around the text, or a space after the #.")
    procedure = file.validated(Procedure)
    steps = list(numbered_steps(procedure.steps))
    spellings = Spellings(step.label for step in steps)
    if len(steps) > MAX_STEPS:
        raise InputError(f"{path} has {len(steps)} steps, over the limit of {MAX_STEPS}. Split the procedure.")
    for key in ("start", "stop"):
        _require_no_misspelling(file, (key,), getattr(procedure, key), known_objects)
    for step in steps:
        _require_no_misspelling(file, (*step.place, "objects"), step.entry.objects, known_objects)
        if (first := spellings.of(step.label)) != step.label:
            raise file.mistake(step.place, f"'{step.label}' differs from '{first}' only in case or spaces.")
        for key, problem in _problems(step, video_s, path.parent):
            raise file.mistake((*step.place, key), problem)
    return procedure


def _problems(step: NumberedStep, video_s: float, folder: Path) -> Iterator[tuple[str, str]]:
    entry = step.entry
    if step.label.casefold() == BACKGROUND:
        yield "name", f"'{entry.name}' means no work in a step table. Choose another name."
    for key, last in {
        "frames": max((end for _, end in entry.frames), default=0),
        "picture": entry.picture or 0,
    }.items():
        if last > video_s + 1:
            yield key, f"{last:g} s is past the end of the expert's video, at {video_s:.1f} s."
    if entry.steps and entry.frames:
        yield "frames", "a step with sub-steps has no frames of its own. Move them into the sub-steps."
    if entry.illustration:
        # A procedure from elsewhere must not put this computer's other pictures on a page.
        if not (path := (folder / entry.illustration).resolve()).is_relative_to(folder.resolve()):
            yield "illustration", f"'{entry.illustration}' is outside {folder}. Copy the picture into that folder."
        elif not path.is_file():
            yield "illustration", f"there is no '{entry.illustration}' in {folder}."


def _require_no_misspelling(file: YamlFile, place: Place, names: Sequence[str], known: Sequence[str]) -> None:
    """Other objects may be named, and are then listed but not checked."""
    for at, name in enumerate(names):
        near = [own for own in known if _is_slip_for(name, own)]
        if near and name.casefold() not in map(str.casefold, known):
            raise file.mistake((*place, at), f"there is no object '{name}'. Did you mean '{near[0]}'?")


def _is_slip_for(typed: str, known: str) -> bool:
    """One letter of a longer word. A short word or a number makes another object, as in 'screw M5'."""
    ours, theirs = (re.findall(r"[^\W_]+", name.casefold()) for name in (typed, known))
    words = [word for word in theirs if word not in ours]
    is_long = all(word.isalpha() and len(word) > 3 for word in words)
    return is_long and OSA.distance(" ".join(ours), " ".join(theirs)) <= 1
