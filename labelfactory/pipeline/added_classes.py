"""Classes that a person adds to a run while labelling. Their boxes stand in for templates."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from labelfactory.core.errors import BusyError, InputError
from labelfactory.core.stored import read_stored, write_stored
from labelfactory.labeling.templates.cutting import CROPS_A_CLASS, unsaved_crop
from labelfactory.labeling.templates.folder import LOOK_ALIKE_FOLDER, Crop
from labelfactory.pipeline.request import Request
from labelfactory.pipeline.versions import keep_unversioned
from labelfactory.run.decisions import NEXT_ROUND_NAME, Tally
from labelfactory.run.folder import Run
from labelfactory.run.job import JOB_FORMAT, Job, PartClass
from labelfactory.run.verdicts.resolve import ResolvedVerdicts


class _AddedClasses(BaseModel):
    format: Literal[1] = 1
    names: list[str] = []


def add_class(run: Run, name: str) -> None:
    """It has no templates, so only the dense source finds it, from its next fit on."""
    if name.casefold() == LOOK_ALIKE_FOLDER:
        raise InputError(f"No class may be called '{name}'. Delete the box of a look-alike, and the run learns that.")
    try:
        with run.writing():
            _add_class(run, name)
    except BusyError:
        raise InputError("Another command is writing to the run. Add the class when that has ended.") from None


def _add_class(run: Run, name: str) -> None:
    index, started = run.decisions().index, run.job()
    if index.job.detector:
        raise InputError(f"A run of `{index.job.command}` has fixed classes. Add this one to a run of `expand`.")
    if not started.finished:
        raise InputError("The last `expand` on this run has not finished. Run it again, and then add the class.")
    if name in index.job.class_names:
        raise InputError(f"This run once had a class '{name}'. Give `expand` its crops again, or choose another name.")
    keep_unversioned(run)
    write_stored(_file_of(run), _AddedClasses(names=list(dict.fromkeys([*_added_names(run), name]))))
    grown = {"format": JOB_FORMAT, "classes": [*index.job.classes, PartClass(name=name, crops=[], is_added=True)]}
    run.refreshing.touch()
    run.save_job(started.updated(**grown))
    index.job, index.counts.by_class[name] = index.job.updated(**grown), Tally()
    (run.decisions_folder / NEXT_ROUND_NAME).unlink(missing_ok=True)
    write_stored(run.decisions_folder / "index.json", index)


def with_added_classes(run: Run, request: Request) -> Request:
    """The request with templates for each added class that it lacks, cut from the first boxes that people gave it."""
    if not (names := [name for name in _added_names(run) if _lacks_templates(name, run.earlier_job(), request)]):
        return request
    # The log alone is enough, so that the classes come back when all of the run but review/ has been lost.
    classes = [part.model_copy(update={"is_added": True}) for part in run.log.restore_ids([])[1]]
    verdicts, crops = ResolvedVerdicts(run.log.read(), Job.model_construct(classes=classes)), dict[str, list[Crop]]()
    order = {id(own): at for at, batch in enumerate(verdicts.batches.values()) for own in batch.verdicts}
    parts = sorted(verdicts, key=lambda own: order.get(id(own.first), len(order)))
    paths = {file.name: file.path for file in request.files if isinstance(file.path, Path)}
    # The media may have moved. A source is known by its content, so another file of that name is not taken for it.
    sources = {
        key: own.model_copy(update={"path": paths.get(own.name, own.path)}) for key, own in verdicts.sources.items()
    }
    with run.footage() as footage:
        for name in names:
            boxes = [own for own in parts if own.class_id is not None and classes[own.class_id].name == name]
            readable = (own for own in boxes if footage.is_there(sources[own.last.digest]))
            for own in sorted(readable, key=lambda own: not verdicts.teaches(own))[:CROPS_A_CLASS]:
                if verdicts.teaches(own) or name not in crops:
                    picture = footage.picture(source := sources[own.last.digest], own.last.index)
                    crops.setdefault(name, []).append(unsaved_crop(picture, own.corners, source.name, name))
            if boxes and name not in crops:
                raise InputError(
                    f"The class '{name}' was added in the editor, and the footage with its boxes is gone. "
                    "Give that footage again, or a folder of the class's crops in --templates."
                )
    return replace(request, templates=replace(request.templates, classes=request.templates.classes | crops))


def _lacks_templates(name: str, job: Job | None, request: Request) -> bool:
    """It may have been given a folder since, and that folder may have been renamed."""
    if name in request.templates.classes or (job and name not in job.class_names):
        return False
    crops = job.classes[job.class_names.index(name)].crops if job else []
    return {crop.digest for crop in request.templates.crops}.isdisjoint(crops)


def _added_names(run: Run) -> list[str]:
    return read_stored(_file_of(run), _AddedClasses).names if _file_of(run).exists() else []


def _file_of(run: Run) -> Path:
    return run.review / "classes.json"
