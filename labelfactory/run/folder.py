"""The run folder: where each part of it lies, and who may write there."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from labelfactory.core.errors import DamagedFileError, InputError
from labelfactory.core.files import PARTIAL_SUFFIX, StrPath, fingerprint, sole_writer
from labelfactory.core.outputs import is_output, mark_as_output, require_absent
from labelfactory.core.stored import read_stored, write_stored
from labelfactory.run.decisions import DECIDE_AGAIN, NEXT_ROUND_NAME, Decisions, DecisionsIndex
from labelfactory.run.evidence import Evidence
from labelfactory.run.footage import Footage, Selection
from labelfactory.run.frames import Frame, Shortcut, is_sound, load_frames
from labelfactory.run.job import Job, Source
from labelfactory.run.labels import LabeledFrame, labeled_frames, table_of
from labelfactory.run.plan import Plan, TemplateEmbeddings
from labelfactory.run.shapes import INDEX_NAME, Shapes, ShapesIndex
from labelfactory.run.shards import Shard, Share, shards_of
from labelfactory.run.student import Student
from labelfactory.run.tasks import Tasks
from labelfactory.run.verdicts.log import VerdictLog
from labelfactory.run.verdicts.queues import Queues
from labelfactory.run.verdicts.resolve import ResolvedVerdicts
from labelfactory.run.verdicts.reviewed_frames import ReviewedFrames
from labelfactory.run.verdicts.suspects import open_suspects
from labelfactory.run.versions.store import VersionStore

if TYPE_CHECKING:
    import pandas

_OWN_NAMES = ("run.json", "evidence", "decisions", "dataset", "report.html")
_PILOT_NAME = "pilot"
# What the run's data.yaml is called while the dataset lacks verdicts.
WITHHELD_ENTRY = "data.yaml.stale"


class Run:
    """A run's folder. `media_root` says where its media is, if that has moved."""

    def __init__(self, folder: StrPath, media_root: StrPath | None = None) -> None:
        folder, media_root = Path(folder), None if media_root is None else Path(media_root)
        if media_root is not None and not media_root.is_dir():
            raise InputError(f"--media-root {media_root} is not a folder. Check the path.")
        self.folder, self._media_root = folder, media_root
        self.dataset = folder / "dataset"
        self.report = folder / "report.html"
        self._job_file = folder / "run.json"
        self._evidence = folder / "evidence"
        self.decisions_folder = folder / "decisions"
        self.review = folder / "review"
        self.shapes_folder = folder / "shapes"
        self.videos = folder / "drawn-videos"
        self.second_opinion = self.review / "second-opinion.safetensors"
        self.suspects, self.suspects_file = self.review / "suspects.safetensors", folder / "suspects.json"
        self.hand_offs = self.review / "hand-offs"
        self.sessions = self.review / "sittings"
        # It exists from before deciding until the dataset and the report agree with the decisions.
        self.refreshing = folder / ".labelfactory-refreshing"
        self.log, self.queues = VerdictLog(self.review), Queues(self.review)
        self.tasks, self.versions = Tasks(self._evidence), VersionStore(folder)
        self._listed: dict[tuple[str, Shortcut], Evidence] = {}

    @classmethod
    def open(cls, folder: "StrPath | Run", media_root: StrPath | None = None) -> "Run":
        """Refuses a folder that is not a run. A run that is already open is returned as it is."""
        if isinstance(folder, Run):
            return folder
        run = cls(folder, media_root)
        if named := run_and_version(run.folder):
            raise version_is_read_only(*named)
        if not run.has_job:
            raise InputError(
                f"{folder} is not a run folder: it has no run.json. Give the --out of `labelfactory expand`."
            )
        return run

    def __str__(self) -> str:
        return str(self.folder)

    def __reduce__(self) -> tuple[type[Self], tuple[Path, Path | None]]:
        """Another process reads the folder for itself."""
        return type(self), (self.folder, self._media_root)

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    def labels(self) -> Iterator[tuple[Source, LabeledFrame]]:
        """Yield each sampled frame with its accepted boxes, with all verdicts applied."""
        return labeled_frames(self._learnt_decisions(), self.footage)

    def table(self, accepted_only: bool = True) -> "pandas.DataFrame":
        """A row for each box, with its source, frame, class, corners, score, track and state."""
        return table_of(self._learnt_decisions(), accepted_only)

    def _learnt_decisions(self) -> Decisions:
        if not (decisions := self.decisions()).has_learnt_all:
            raise InputError(f"{self.folder} has not learnt from its latest verdicts. Call `labelfactory.learn` first.")
        return decisions

    @contextmanager
    def writing(self, wait_s: float = 0, beside_tasks: bool = False) -> Iterator[Self]:
        """Become the folder's only writer. It may hold other files, unless one has a name that a run needs."""
        if named := run_and_version(self.folder):
            raise version_is_read_only(*named)
        # Listed before the mark is looked for, since another task may be making the run meanwhile.
        taken = [path for name in _OWN_NAMES if (path := self.folder / name).exists()]
        # It may have just made the folder, and not yet marked it.
        taken = [path for path in taken if not (path == self._evidence and path.is_dir() and not any(path.iterdir()))]
        if taken and not is_output(self._evidence) and not self._job_is_ours():
            require_absent(taken, "a run")
        with sole_writer(self.folder, wait_s):
            mark_as_output(self._evidence)
            if not beside_tasks and not self.is_side_pilot:
                self.tasks.require_none()
                for abandoned in self._evidence.rglob(f".*{PARTIAL_SUFFIX}"):
                    abandoned.unlink(missing_ok=True)
            yield self

    @property
    def has_job(self) -> bool:
        return self._job_file.is_file()

    @property
    def has_decisions(self) -> bool:
        return (self.decisions_folder / "index.json").is_file()

    def job(self) -> Job:
        return read_stored(self._job_file, Job, "Run the same `expand` or `detect` again, which makes it again.")

    def earlier_job(self) -> Job | None:
        """The job that a new one continues. The decisions hold a copy, for when run.json is lost."""
        with suppress(DamagedFileError, FileNotFoundError):
            return self.job()
        return index.job if (index := self.decisions_index()) else None

    @property
    def is_side_pilot(self) -> bool:
        return self.folder.name == _PILOT_NAME and (is_output(self.folder) or self._evidence.is_symlink())

    def side_pilot(self) -> "Run":
        """A run within this one, for a pilot that must not replace it. The two share their evidence."""
        pilot = Run(self.folder / _PILOT_NAME)
        if not pilot.is_side_pilot:
            require_absent([pilot.folder], "this run")
        mark_as_output(pilot.folder)
        if not pilot._evidence.exists():
            pilot._evidence.symlink_to(Path("..", self._evidence.name))
        if not pilot.has_job and (job := self.earlier_job()):
            # The same class ids, so that the evidence serves both. Its later classes are its own, and so is its id.
            pilot.save_job(job.model_copy(update={"run_id": fingerprint([job.run_id, _PILOT_NAME]), "finished": False}))
        return pilot

    def withhold_dataset(self) -> None:
        """Call before the labels change. A trainer finds no data.yaml until the dataset has been written again."""
        with self.log.locked():
            if (entry := self.dataset / "data.yaml").exists():
                self.refreshing.touch()
                entry.replace(entry.with_name(WITHHELD_ENTRY))

    def save_job(self, job: Job) -> None:
        write_stored(self._job_file, job)

    def footage(self) -> Footage:
        return Footage(self.folder, self._media_root)

    def plan_folder(self, job: Job) -> Path:
        return self._evidence / job.plan_key

    def plan_file(self, job: Job) -> Path:
        """A plan that is reused has a copy with the present templates."""
        return (
            self.plan_folder(job) / f"plan-{job.own_plan_key}.safetensors"
            if job.reused_plan
            else self.first_plan_file(job)
        )

    def first_plan_file(self, job: Job) -> Path:
        return self.plan_folder(job) / "plan.safetensors"

    def plan(self, job: Job) -> Plan:
        return Plan.load(self.plan_file(job))

    def stored_plan(self, job: Job) -> Plan | None:
        """None where it is damaged or not yet made, and in a run that does without the proposer."""
        with suppress(DamagedFileError):
            return self.plan(job) if job.uses_proposer else None
        return None

    def templates(self, job: Job) -> TemplateEmbeddings:
        """As the first source embeds them. Where there is no plan, they have its file to themselves."""
        return self.plan(job).examples if job.uses_proposer else TemplateEmbeddings.load(self.plan_file(job))

    def stored_templates(self, job: Job) -> TemplateEmbeddings | None:
        """None where they are damaged or not yet embedded, and in a run of `detect`."""
        with suppress(DamagedFileError):
            return self.templates(job)
        return None

    def fit_folder(self, source: str, key: str) -> Path:
        return self._evidence / f"{source}-{key}"

    def evidence_folder(self, job: Job, source: str) -> Path:
        fit = job.users_sources.get(source) or job.choice.fits.get(source)
        return self.fit_folder(source, fit.key) if fit else self.plan_folder(job)

    def templates_file(self, job: Job, source: str) -> Path:
        """The templates as a fitted source embeds them. They change without a new fit."""
        return self.evidence_folder(job, source) / f"templates-{job.own_plan_key}.safetensors"

    def evidence(self, job: Job, source: str) -> Evidence:
        """The candidates of one source. Each of their files is listed once."""
        folder, allowed = self.evidence_folder(job, source), Shortcut.allowed_in(job)
        evidence = self._listed.setdefault((folder.name, allowed), Evidence(folder, allowed))
        evidence.refresh()
        return evidence

    def all_evidence(self, job: Job) -> list[Evidence]:
        """That of each source in use. A decided frame has the rows of one after those of the other."""
        return [self.evidence(job, source) for source in job.candidate_sources]

    def unfinished(self, job: Job, selection: Selection, source: str, share: Share | None = None) -> list[Shard]:
        """The shards, or parts of them, that have no evidence from the source yet."""
        shards = shards_of(job, selection)
        return self.evidence(job, source).unfinished(share.of(shards) if share else shards)

    def selection(self, job: Job) -> Selection:
        if job.is_check:
            labelled = (own for own in job.sources if own.readable and own.digest in job.labeled_frames)
            return [(source, np.array(job.labeled_frames[source.digest])) for source in labelled]
        with self.footage() as footage:
            return footage.select(job.sources, job.sampling, job.labeled_frames, job.rates)

    def student(self, job: Job) -> Student:
        settings = job.recipe.hand_over
        taught_by = [
            part
            for source, fit in job.fits.items()
            for part in (fit.key, [job.weight_of(source, class_id) for class_id in job.present_classes])
        ]
        key = fingerprint([settings.sample, settings.minutes, settings.steps, *taught_by])
        return Student(self.plan_folder(job) / f"student-{key}")

    def decisions(self) -> Decisions:
        if not self.has_decisions:
            raise InputError(f"{self.folder} is not finished. Run the same `expand` or `detect` again to resume it.")
        index = read_stored(self.decisions_folder / "index.json", DecisionsIndex, DECIDE_AGAIN)
        return Decisions(self.decisions_folder, index, self.verdicts(index.job))

    def next_round(self) -> Decisions | None:
        """A large run's decisions for review, if some stretches have learnt from every verdict and the rest wait."""
        with suppress(DamagedFileError, FileNotFoundError):
            index = read_stored(self.decisions_folder / NEXT_ROUND_NAME, DecisionsIndex)
            decisions = Decisions(self.decisions_folder, index, self.verdicts(index.job))
            if decisions.has_learnt_all and all(is_sound(self.decisions_folder / name) for name in index.learnt_files):
                return decisions
        return None

    def decisions_index(self) -> DecisionsIndex | None:
        """None where there is none, or it is damaged."""
        with suppress(DamagedFileError, FileNotFoundError):
            return read_stored(self.decisions_folder / "index.json", DecisionsIndex)
        return None

    def sound_decisions(self) -> Decisions | None:
        """None where any of their files is damaged or missing."""
        index = self.decisions_index()
        if index is None or not all(is_sound(self.decisions_folder / name) for name in index.files):
            return None
        return Decisions(self.decisions_folder, index, self.verdicts(index.job))

    def verdicts(self, job: Job) -> ResolvedVerdicts:
        detected: list[Frame] = []
        with suppress(DamagedFileError):  # Most runs have none, and the next training makes it again.
            detected = load_frames(self.second_opinion)
        verdicts = ResolvedVerdicts(self.log.read_for(job), job, detected)
        verdicts.suspects = open_suspects(self.suspects, verdicts.batches)
        return verdicts

    def shapes(self, decisions: Decisions) -> Shapes | None:
        """None until shapes have been asked for."""
        with suppress(DamagedFileError, FileNotFoundError, NotADirectoryError):
            index = read_stored(self.shapes_folder / INDEX_NAME, ShapesIndex)
            return Shapes(self.shapes_folder, index, decisions.verdicts)
        return None

    def reviewed_frames(self, job: Job, plan: Plan) -> ReviewedFrames:
        """Any run whose models and crop size are the same can use them."""
        models = [job.revisions[name] for name in (job.recipe.proposer.model, job.recipe.embedder.model)]
        return ReviewedFrames(self.review / "evidence" / fingerprint([models, plan.crop_side]))

    def _job_is_ours(self) -> bool:
        """Copying a run can drop its hidden files, the marker among them."""
        try:
            self.job()
        except (InputError, OSError):
            return False
        return True


def run_and_version(path: Path) -> tuple[Path, str] | None:
    """The two halves of `RUN@VERSION`. A file or folder that really has such a name is just that."""
    folder, at, version = str(path).rpartition("@")
    is_version = at and "/" not in version and not path.exists() and Run(folder).has_job
    return (Path(folder), version) if is_version else None


def version_is_read_only(folder: Path, version: str) -> InputError:
    return InputError(f"{folder}@{version} names a version, which can only be read. Give the run itself, {folder}.")
