"""Giving each dataset that a run publishes its version, and listing those."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from labelfactory.core.errors import InputError
from labelfactory.core.files import StrPath
from labelfactory.core.wording import counted
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run, run_and_version
from labelfactory.run.verdicts.resolve import ResolvedVerdicts, key_of
from labelfactory.run.versions.past import PastLog, PastRun
from labelfactory.run.versions.snapshot import Snapshot
from labelfactory.run.versions.store import Version

if TYPE_CHECKING:
    from labelfactory.export.dataset import DatasetCounts

_FROM_BEFORE = "the dataset that the run had"


def list_versions(run: Run | StrPath) -> list[Version]:
    """The datasets that a run has published, oldest first. `RUN@VERSION` names one of them."""
    run = open_run(run)
    keep_unversioned(run)
    return run.versions.read()


def open_run(run: Run | StrPath, media_root: StrPath | None = None) -> Run:
    """Open a run for reading, as it is or as `RUN@VERSION`."""
    if isinstance(run, Run) or not (named := run_and_version(Path(run))):
        return Run.open(run, media_root)
    keep_unversioned(present := Run.open(named[0], media_root))
    return PastRun(present, named[1])


def is_run(path: Path) -> bool:
    return Run(path).has_job or run_and_version(path) is not None


def store_version(
    run: Run,
    decisions: Decisions,
    splits: Mapping[int, str],
    counts: "DatasetCounts",
    command: str,
    at: datetime | None = None,
) -> str:
    """Return the name of the dataset with these frames. Unless it is the run's last version, it becomes the next."""
    # These load SciPy, which listing the versions does without.
    from labelfactory.quality.audit import audit_of
    from labelfactory.quality.grades import Grade, grades_of

    grades = {name: own.grade for name, own in grades_of(decisions, audit_of(decisions, run.queues.read())).items()}
    labels = Snapshot.of(decisions, splits, [name for name, grade in grades.items() if grade == Grade.FAILED])
    name = labels.name(decisions)
    with run.versions.adding() as place:
        if not (place.last and place.last.version == name):
            version = Version(
                version=name,
                at=at or datetime.now(UTC),
                cause=_cause(command, decisions, place.last_labels),
                **counts.model_dump(),
                test_frames=len(decisions.verdicts.test),
                grades=dict(grades),
            )
            place.write(version, labels)
    return name


def version_of(run: Run, decisions: Decisions) -> str:
    """The version that has these decisions, or nothing if they have not been published."""
    from labelfactory.export.dataset import read_contents

    if isinstance(run, PastRun):
        return run.version.version
    with suppress(OSError):  # The folder may be read-only.
        keep_unversioned(run)
    contents, versions = read_contents(run.dataset), run.versions.read()
    if not contents or contents.log_key != decisions.index.log_key or run.refreshing.exists():
        return ""
    return contents.lineage.version if contents.lineage else versions[0].version if versions else ""


def keep_unversioned(run: Run) -> None:
    """Make the dataset of a run with no versions its first. Call it before anything replaces the run's decisions."""
    if run.versions or not run.dataset.is_dir():
        return
    from labelfactory.export.dataset import CONTENTS_NAME, read_contents

    contents, decisions = read_contents(run.dataset), run.sound_decisions()
    if not (contents and decisions) or contents.log_key not in ("", decisions.index.log_key):
        return
    if (verdicts := _as_decided(run, decisions)) is None:
        return
    path, decisions = run.dataset / CONTENTS_NAME, Decisions(run.decisions_folder, decisions.index, verdicts)
    images = json.loads(path.read_bytes())["images"].values()
    split_of = {(image["file_name"], image.get("frame_index", 0)): image["split"] for image in images}
    keys = (key for file in decisions.files() for key in file.keys)
    splits = {position: split_of[key] for position, key in enumerate(keys) if key in split_of}
    with suppress(InputError):  # Another command has replaced the decisions meanwhile, and kept them first.
        at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        store_version(run, decisions, splits, contents.counts, _FROM_BEFORE, at)


def _as_decided(run: Run, decisions: Decisions) -> ResolvedVerdicts | None:
    """The verdicts that the decisions have learnt from. Later ones may be in the log already."""
    names = list(run.log.entries())
    log = PastLog(run.review, kept := set(names))
    while True:
        if key_of(log.read()) == decisions.index.log_key or not (names or decisions.index.log_key):
            return ResolvedVerdicts(log.read_for(decisions.job), decisions.job)
        if not names:
            return None
        kept.remove(names.pop())


def _cause(command: str, decisions: Decisions, earlier: Snapshot) -> str:
    """Such as 'review: 50 verdicts, a new fit'."""
    if not earlier.details:
        return command
    index, batches = earlier.details["index"], decisions.verdicts.batches
    new = [batch for name, batch in batches.items() if name not in earlier.details["batches"]]
    marks = [mark.state for batch in new for mark in batch.marks]
    more = decisions.counts.total.frames - index["counts"]["total"]["frames"]
    amounts = [
        ("{} added", max(more, 0), "frame"),
        ("{} dropped", max(-more, 0), "frame"),
        ("{}", sum(len(batch.verdicts) for batch in new), "verdict"),
        ("{} completed", marks.count("complete"), "frame"),
        ("{} frozen", marks.count("test"), "frame"),
        ("{} released", marks.count("released"), "frame"),
        ("{} undone", len(earlier.details["batches"].keys() - batches.keys()), "action"),
    ]
    changes = [phrase.format(counted(count, noun)) for phrase, count, noun in amounts if count]
    changes += _changes_of_job(json.loads(json.dumps(decisions.job.model_dump(), default=str)), index["job"])
    return ": ".join(filter(None, [command, ", ".join(changes)]))


def _changes_of_job(job: Mapping[str, object], earlier: Mapping[str, object]) -> Sequence[str]:
    def fits(own: Mapping[str, object]) -> object:
        choice = own.get("choice")
        return [fit["key"] for fit in choice["fits"].values()] if isinstance(choice, dict) else []

    phrases = {"classes": "other templates", "recipe": "another recipe", "detector": "another detector"}
    return [text for key, text in phrases.items() if job[key] != earlier.get(key)] + ["a new fit"] * (
        fits(job) != fits(earlier)
    )
