"""The hand-over recipe on pets-people, with every frame labelled by the teacher or the student and none carried."""

import json
import shutil
import time
from contextlib import contextmanager

from benchmarks.harness import parser_for, python, required, table
from labelfactory.core.progress import Progress
from labelfactory.core.recipe import HandOverSettings, load_recipe
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.export import export_dataset
from labelfactory.run.folder import Run


class Stopwatch(Progress):
    def __init__(self) -> None:
        self.looking: list[tuple[int, float]] = []

    @contextmanager
    def stage(self, name: str, total: int, unit: str):
        started = time.perf_counter()
        yield lambda _: None
        if name == "Finding candidates":
            self.looking.append((total, time.perf_counter() - started))


def main() -> None:
    parser = parser_for(__doc__, "hand-over")
    parser.add_argument("--sample", type=int, default=100)
    parser.add_argument("--minutes", type=float, default=3)
    options = parser.parse_args()
    pets, work, watch = options.shared / "data/boxes/pets-people", options.work, Stopwatch()
    required(pets)
    shutil.rmtree(work, ignore_errors=True)
    settings = HandOverSettings(enabled=True, sample=options.sample, minutes=options.minutes)
    recipe = load_recipe().model_copy(update={"hand_over": settings})
    summary = expand([pets / "media"], pets / "templates", work, recipe, Sampling(fps=None), watch, carry=False)
    export_dataset(Run.open(work), "boxes", work / "boxes.json")
    f1 = json.loads(python(options.shared / "bin/score", "boxes", pets / "truth.json", work / "boxes.json"))["f1"]
    *_, sample, rest = watch.looking  # The proposer's trial comes first.
    row = [f"{summary.result.handed_over_frames} of {rest[0]}", *(f"{s / n:.2f}" for n, s in (sample, rest))]
    table(
        ["frames that the student kept", "teacher, s a frame", "after hand-over, with checks", "F1"],
        [[*row, f"{f1:.3f}"]],
    )


if __name__ == "__main__":
    main()
