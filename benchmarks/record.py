"""Each source that is tried, on every frame of each set, from crops and from labelled frames, for `replay`.

An ordinary run lacks the candidates of a source that lost its trial. This takes over an hour on one core, and resumes.
"""

import argparse
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import parser_for, required
from labelfactory.core.progress import SILENT
from labelfactory.engine.base import LOCAL
from labelfactory.labeling.sources.registry import learning_sources, sources_for
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.choosing import trial_frames
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.extracting import extract_candidates, prepare_sources
from labelfactory.pipeline.request import Request, read_request
from labelfactory.pipeline.worker import Worker
from labelfactory.run.choice import Choice, ClassChoice
from labelfactory.run.folder import Run

SAMPLING = Sampling(fps=1)


@dataclass(frozen=True)
class Recording:
    data: Path
    start: str
    work: Path

    def __str__(self) -> str:
        return f"{self.data.name}.{self.start}"

    @property
    def run(self) -> Run:
        return Run(self.work / str(self))

    @property
    def mark(self) -> Path:
        return self.run.folder / "recorded"

    @property
    def templates_and_labels(self) -> tuple[Path | None, Path | None]:
        return (self.data / "templates", None) if self.start == "crops" else (None, self.data / "start.json")

    def request(self) -> Request:
        return read_request(
            self.data / "media", *self.templates_and_labels, self.run.folder, None, SAMPLING, True, SILENT
        )

    def make(self, refit: bool = False) -> None:
        """With `refit`, the sources that learn from known frames are fitted and run again, and the first is kept."""
        run, (templates, labels) = self.run, self.templates_and_labels
        if refit and run.has_job:
            self.mark.unlink(missing_ok=True)
            for source in learning_sources(run.job()):
                for folder in run.folder.glob(f"evidence/{source}-*"):
                    shutil.rmtree(folder)
        if self.mark.exists():
            return
        print(f"Recording {self}.", file=sys.stderr, flush=True)
        expand(self.data / "media", templates, run.folder, sampling=SAMPLING, labels=labels)
        with run.writing(), Worker(run.folder, job := run.job()) as worker:
            frames, sources = trial_frames(run, job, run.verdicts(job), worker.footage), sources_for(job)
            sources = sources if any(frame.parts for frame in frames.known) else sources[:1]
            learners = (source for source in sources if source in learning_sources(job))
            fits = {source: fit for source in learners if (fit := worker.fit(job, source, frames, SILENT).fit)}
            of_all = ClassChoice(weights=dict.fromkeys(sources, 1 / len(sources)), counts={})
            job = job.updated(choice=Choice(fits=fits, by_class=dict.fromkeys(job.present_classes, of_all)))
            prepare_sources(run, job, sources, None, worker, LOCAL, SILENT)
            extract_candidates(run, job, worker, LOCAL, None, SILENT)
        self.mark.touch()


def recordings_parser(description: str) -> argparse.ArgumentParser:
    parser = parser_for(description, "recordings")
    parser.add_argument("--sets", nargs="+", help="the default is every set under data/boxes")
    return parser


def recordings_in(options: argparse.Namespace) -> list[Recording]:
    boxes = required(options.shared / "data/boxes")
    sets = [required(boxes / name) for name in options.sets or []] or sorted(
        own.parent for own in boxes.glob("*/truth.json")
    )
    if not sets:
        sys.exit(f"{boxes} holds no set.")
    starts = {"crops": "templates", "labels": "start.json"}
    return [
        Recording(own, start, options.work) for own in sets for start, name in starts.items() if (own / name).exists()
    ]


def main() -> None:
    for recording in recordings_in(recordings_parser(__doc__).parse_args()):
        recording.make()


if __name__ == "__main__":
    main()
