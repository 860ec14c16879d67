"""The demo's second part: a rendered assembly becomes a procedure, and an attempt is checked."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from labelfactory.core.outputs import mark_as_output
from labelfactory.core.progress import SILENT, Progress
from labelfactory.core.steps import Step, read_steps, write_steps
from labelfactory.demo.assembly import SIDES, TASKS, render_assembly
from labelfactory.demo.conveyor import render_templates
from labelfactory.demo.job import require_ours
from labelfactory.procedure.building import build
from labelfactory.procedure.checking import ProcedureCheck
from labelfactory.procedure.drafting import as_yaml
from labelfactory.procedure.folder import YAML_NAME
from labelfactory.procedure.following import Follower
from labelfactory.procedure.instructions import Instructions, render_procedure
from labelfactory.procedure.objects.training import train_classifier
from labelfactory.procedure.signing import is_edited, write_unless_edited
from labelfactory.training.model_folder import holds_a_model

_TITLE = "Assembling the gear unit"


def run_assembly_demo(out: Path, progress: Progress = SILENT) -> tuple[Instructions, ProcedureCheck]:
    """It all goes in `out/assembly`. The trainee swaps the fourth and fifth steps, and works with no wrench."""
    folder = out / "assembly"
    require_ours(folder)
    mark_as_output(folder)
    if not (folder / "trainee.mp4").exists():
        progress.say(f"Rendering an expert's and a trainee's assembly in {folder}.")
        render_templates(folder / "templates", (100, 140), 6, SIDES)
        write_steps(folder / "expert.csv", render_assembly(folder / "expert.mp4"))
        render_assembly(folder / "trainee.mp4", [TASKS[at] for at in (0, 1, 2, 4, 3, 5)], {"wrench"}, seed=1)
    if not holds_a_model(folder / "objects", "classifier"):
        train_classifier(folder / "templates", folder / "objects", progress=progress)
    procedure = folder / "procedure"
    build(folder / "expert.mp4", procedure, objects=folder / "objects", progress=progress, title=_TITLE)
    _put_in_words(procedure / YAML_NAME, read_steps(folder / "expert.csv"))
    return render_procedure(procedure), Follower(procedure, folder / "trainee.csv").follow(
        folder / "trainee.mp4", progress
    )


def _put_in_words(path: Path, true_steps: Sequence[Step]) -> None:
    """Do the author's part: name each drafted step, and write its instruction. The steps and objects stay as found."""
    if is_edited(path):
        return
    drafted = yaml.safe_load(path.read_bytes())
    for entry in drafted["steps"]:
        task = TASKS[sum(step.end_s <= entry["picture"] for step in true_steps[:-1])]
        entry |= {"name": task.name, "text": task.instruction}
    write_unless_edited(path, as_yaml(drafted))
