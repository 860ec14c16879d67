"""`review` and `audit`."""

import json
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from labelfactory.cli.options import AsJson, MediaRoot, NoBrowser, Port, RunFolder
from labelfactory.cli.stopping import resumable
from labelfactory.core.errors import InputError
from labelfactory.core.extras import require_extra
from labelfactory.core.times import share_of_percent
from labelfactory.core.wording import counted

if TYPE_CHECKING:
    from labelfactory.review.history import Turn
    from labelfactory.run.folder import Run

app = typer.Typer(help="Check boxes, so that the run learns and its precision is known.", no_args_is_help=True)

Reviewer = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who is reviewing. Each has a queue of their own.  [default: you]")
]
Size = Annotated[int, typer.Option(metavar="N", help="How many boxes a queue holds.")]
_HOW_TO_LOAD = {
    "coco": "load the pictures and annotations.json into your tool.",
    "cvat": "make a task from a zip of what is in images/, paste labels.json as its raw labels, and upload "
    "annotations.xml as CVAT 1.1.",
    "label-studio": "paste label_config.xml into a project, add images/ as its local storage, and import tasks.json.",
}


@app.command("open")
def open_app(
    run: RunFolder,
    in_editor: Annotated[bool, typer.Option("--next", help="Open the editor on the frames to label next.")] = False,
    size: Size = 50,
    reviewer: Reviewer = None,
    port: Port = None,
    no_browser: NoBrowser = False,
    media_root: MediaRoot = None,
) -> None:
    """Review in the FiftyOne App. Close its tab or press Ctrl-C, and the run learns from the verdicts.

    Example: labelfactory review open runs/line3
    """
    from labelfactory.cli.announcing import announcer
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.pipeline.app import review_in_app
    from labelfactory.run.folder import Run

    opened = Run.open(run, media_root)
    hint = "Correct each frame's boxes, and press Enter." if in_editor else "Press one key for each crop."
    announce = announcer(not no_browser, f"{hint} Your work is saved at once.")
    logged = review_in_app(opened, announce, size, reviewer, port, TerminalProgress(), in_editor)
    show(f"Verdicts and marks from the App: {logged:,}.")
    if logged or _is_behind(opened):
        _learn(opened)


@app.command()
def pull(run: RunFolder, media_root: MediaRoot = None) -> None:
    """Fetch verdicts from an App that is open or was killed, and learn from all verdicts.

    Example: labelfactory review pull runs/line3
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.review.app.sessions import pull_all
    from labelfactory.run.folder import Run

    opened = Run.open(run, media_root)
    show(f"Verdicts that were not yet in the log: {pull_all(opened, TerminalProgress()):,}.")
    _learn(opened)


@app.command()
def setup(again: Annotated[bool, typer.Option("--again", help="Install it even if one is found.")] = False) -> None:
    """Install the MongoDB that the App needs, from conda-forge, unless there is one. `make install` runs this.

    Example: labelfactory review setup
    """
    from labelfactory.cli.console import say, show
    from labelfactory.review.app.mongod import find_mongod, install_mongod

    require_extra("review")
    if again or not (program := find_mongod()):
        say("Installing MongoDB from conda-forge, a download of about 140 MB.")
        program = install_mongod()
    show(f"MongoDB: {program}")


@app.command()
def queue(
    run: RunFolder,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The queue, in the form of a boxes file.")],
    size: Size = 50,
    audit: Annotated[bool, typer.Option("--audit", help="Draw a random sample for `audit` instead.")] = False,
    sheet: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write a page of the crops, and a table to fill in.")
    ] = None,
    reviewer: Reviewer = None,
    media_root: MediaRoot = None,
) -> None:
    """List the boxes whose verdicts would teach the most.

    Example: labelfactory review queue runs/line3 --size 50 --out queue.json --sheet round1
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.pipeline.review import write_queue
    from labelfactory.review.queue_file import SHEET_NAME, TABLE_NAME
    from labelfactory.run.folder import Run

    count = write_queue(Run.open(run, media_root), size, out, audit, reviewer, sheet, TerminalProgress())
    show(f"{counted(count, 'box')} to {'audit' if audit else 'review'}: {out}")
    if count < size:
        show("No more are left to ask about." if audit else "No more are left to ask about, at one box a track.")
    if count:
        words = ["labelfactory", "review", "apply", run, sheet / TABLE_NAME if sheet else TABLE_NAME]
        words += ["--reviewer", reviewer] if reviewer else []
        step = f"open {sheet / SHEET_NAME}, and save its table" if sheet else "write a table of box_id,verdict"
        show(f"\nNext: {step}. Then:\n  {shlex.join(map(str, words))}")


@app.command()
def apply(
    run: RunFolder,
    table: Annotated[Path, typer.Argument(metavar="VERDICTS.csv", help="box_id, and a class, reject or bad box.")],
    reviewer: Reviewer = None,
    media_root: MediaRoot = None,
) -> None:
    """Take a table of verdicts, and learn from them.

    Example: labelfactory review apply runs/line3 round1/verdicts.csv
    """
    from labelfactory.cli.console import show
    from labelfactory.pipeline.review import take_verdicts
    from labelfactory.run.folder import Run

    opened = Run.open(run, media_root)
    taken = take_verdicts(opened, table, reviewer)
    count, accepted = len(taken.verdicts), sum(verdict.class_id is not None for verdict in taken.verdicts)
    bad = sum(verdict.bad_box for verdict in taken.verdicts)
    show(f"{counted(count, 'verdict')}: {accepted:,} accepted and {count - accepted - bad:,} rejected.")
    if bad:
        show(f"Boxes that do not fit their part, which stay out of the labels: {bad:,}.")
    if taken.blank_rows:
        show(f"Rows with no verdict, which were passed over: {taken.blank_rows:,}.")
    if taken.verdicts:
        _learn(opened, for_next_round=True)


@app.command("export")
def export_frames(
    run: RunFolder,
    tool: Annotated[Literal["coco", "cvat", "label-studio"], typer.Option("--format", case_sensitive=False)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the pictures and their boxes.")],
    size: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Pick the N frames most worth a person's time.  [default: all]"),
    ] = None,
    random: Annotated[bool, typer.Option("--random", help="Pick them at random instead, for a test set.")] = False,
    media_root: MediaRoot = None,
) -> None:
    """Write pictures and their boxes, to be corrected in CVAT, Label Studio or another tool.

    Example: labelfactory review export runs/line3 --format cvat --out for-vendor --size 200
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.pipeline.round_trip import export_for_review
    from labelfactory.run.folder import Run

    with resumable():
        written = export_for_review(Run.open(run, media_root), tool, out, size, random, TerminalProgress())
    show(f"{counted(written.frames, 'frame')} with {counted(written.boxes, 'box')} ({written.doubtful:,} doubtful).")
    show(f"In {out}: images/, {', '.join(written.files)}")
    words = ["labelfactory", "review", "import", str(run), "CORRECTED", "--reviewer", "NAME", *["--test"] * random]
    show(f"\nNext: {_HOW_TO_LOAD[tool]} When the corrections come back:\n  {shlex.join(words)}")
    show("Add --checked if every frame was looked at. Without it, only the frames that were edited are taken.")


@app.command("import")
def import_frames(
    run: RunFolder,
    labels: Annotated[Path, typer.Argument(metavar="LABELS", help="A file, folder or zip in any format that is read.")],
    test: Annotated[bool, typer.Option("--test", help="Make the frames a test set, which is not learnt from.")] = False,
    checked: Annotated[
        bool, typer.Option("--checked", help="Every frame was looked at, so unchanged frames and boxes are right.")
    ] = False,
    no_check: Annotated[bool, typer.Option("--no-check", help="Do not look for likely errors in the labels.")] = False,
    reviewer: Reviewer = None,
    media_root: MediaRoot = None,
) -> None:
    """Take corrected frames back as verdicts, learn from them, and look for likely errors in them.

    Example: labelfactory review import runs/line3 corrected.zip --reviewer vendor
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.pipeline.round_trip import import_review
    from labelfactory.run.folder import Run

    opened = Run.open(run, media_root)
    can_ask = not checked and sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
    counts = import_review(opened, labels, reviewer, test, TerminalProgress(), _ask_if_checked if can_ask else checked)
    changes = ("kept", "moved", "renamed", "deleted", "drawn")
    show(f"Took {counted(counts.frames, 'frame')}: {', '.join(f'{getattr(counts, own):,} {own}' for own in changes)}.")
    for count, sentence in (
        (counts.unchanged, "Frames that came back unchanged, and were not taken"),
        (counts.flagged, "Boxes that are still flagged, which stay doubtful and keep their frames from being complete"),
        (counts.newer, "Boxes that were drawn or judged after the export, and stay as they are"),
        (counts.repeated, "Frames that were imported before, and change nothing"),
        (counts.not_sampled, "Frames that the run did not sample, which `expand --labels` can add"),
        (counts.test_frames, "Frames in the test set"),
        (
            test * (counts.frames + counts.repeated - counts.test_frames),
            "Frames that are learnt from instead, since they are not complete or the footage cannot spare them",
        ),
        (counts.disputed, "Boxes on which another reviewer disagrees, which now head the queue"),
    ):
        if count:
            show(f"{sentence}: {count:,}.")
    if counts.unchanged or counts.flagged:
        show("If all of them were looked at and are right, run this again with --checked.")
    if _is_behind(opened):
        _learn(opened)
    if not no_check and (counts.frames or (counts.repeated and not opened.suspects.exists())):
        _check_import(opened)


def _check_import(run: "Run") -> None:
    from labelfactory.cli.check import show_suspects
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.pipeline.check_labels import check_import

    try:
        result = check_import(run, TerminalProgress())
    except InputError as error:
        return show(f"\nThe labels are taken, but were not checked for errors: {error}")
    if result is None:
        return show("\nThese are too few frames to be checked for errors.")
    show()
    show_suspects(result)
    show("The likely ones head the review queue.")


def _ask_if_checked(unchanged: int) -> bool:
    question = (
        f"{counted(unchanged, 'frame')} came back unchanged. Was every frame looked at, and is every box on them "
        "right, even one that is flagged as doubtful?"
    )
    return typer.confirm(question, default=False, err=True)


@app.command()
def history(run: RunFolder) -> None:
    """List what reviewers have done, with the numbers that `review undo` and `review redo` take.

    Example: labelfactory review history runs/line3
    """
    from labelfactory.cli.console import show, show_table
    from labelfactory.pipeline.review import review_history

    if not (actions := review_history(run)):
        show("Nobody has reviewed this run.")
        return
    rows = [
        (own.number, f"{own.at.astimezone():%Y-%m-%d %H:%M}", own.reviewer, "(undone) " * own.is_undone + own.what)
        for own in actions
    ]
    show_table(("action", "when", "who", "what"), rows)


@app.command()
def undo(
    run: RunFolder,
    action: Annotated[
        int | None, typer.Option(metavar="N", help="A number from `review history`.  [default: the last]")
    ] = None,
    reviewer: Annotated[str | None, typer.Option(metavar="NAME", help="Undo this reviewer's last action.")] = None,
    media_root: MediaRoot = None,
) -> None:
    """Withdraw an action whole, such as a table, an import or a press in the App.

    Example: labelfactory review undo runs/line3
    """
    _turn(run, media_root, "undo", action, reviewer)


@app.command()
def redo(
    run: RunFolder,
    action: Annotated[
        int | None, typer.Option(metavar="N", help="A number from `review history`.  [default: the last undone]")
    ] = None,
    reviewer: Annotated[str | None, typer.Option(metavar="NAME", help="Redo an action of this reviewer's.")] = None,
    media_root: MediaRoot = None,
) -> None:
    """Bring back an action that was undone.

    Example: labelfactory review redo runs/line3
    """
    _turn(run, media_root, "redo", action, reviewer)


@app.command()
def freeze(
    run: RunFolder,
    again: Annotated[bool, typer.Option("--again", help="Update frames that are already frozen, too.")] = False,
    reviewer: Reviewer = None,
    media_root: MediaRoot = None,
) -> None:
    """Make the frames marked complete a test set for `eval`, kept out of learning and of the dataset.

    Example: labelfactory review freeze runs/line3
    """
    from labelfactory.cli.console import show
    from labelfactory.pipeline.review import freeze_test_set
    from labelfactory.run.folder import Run

    opened = Run.open(run, media_root)
    frozen, left = freeze_test_set(opened, reviewer, again)
    show(f"Frames frozen into the test set: {frozen:,}.")
    if left:
        show(f"Complete frames that stay in the dataset, since the footage cannot spare them: {left:,}.")
    _learn(opened)


@app.command()
def unfreeze(run: RunFolder, reviewer: Reviewer = None, media_root: MediaRoot = None) -> None:
    """Release the test set, so that its frames teach the run and go back into the dataset.

    Example: labelfactory review unfreeze runs/line3
    """
    from labelfactory.cli.console import show
    from labelfactory.pipeline.review import release_test_set
    from labelfactory.run.folder import Run

    opened = Run.open(run, media_root)
    show(f"Frames released from the test set: {release_test_set(opened, reviewer):,}.")
    _learn(opened)


def audit(
    run: RunFolder,
    target: Annotated[str, typer.Option(metavar="SHARE", help="The precision to show, as 0.979 or 97.9%.")] = "97.9%",
    as_json: AsJson = False,
) -> None:
    """State the precision of the accepted boxes, with a 95% interval, from the audit sample's verdicts.

    Example: labelfactory audit runs/line3
    """
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.tables import show_audit
    from labelfactory.pipeline import review

    result = review.audit(run, share_of_percent("--target", target, 0.001, 99.9999), TerminalProgress())
    if as_json:
        print(json.dumps(result.model_dump(), indent=1))
        return
    show_audit(result)
    if result.stale or not result.checked or result.more_checks or result.unanswered:
        folder, size = shlex.quote(str(run)), min(result.unanswered or result.more_checks or 100, 500)
        show(f"\nNext: check the view 'Audit sample' in `labelfactory review open {folder}`, or without the App:")
        show(f"  labelfactory review queue {folder} --audit --size {size} --out audit.json")


def _turn(folder: Path, media_root: Path | None, turn: "Turn", number: int | None, reviewer: str | None) -> None:
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.pipeline.review import turning
    from labelfactory.run.folder import Run

    run = Run.open(folder, media_root)
    with turning(run, turn, number, reviewer, TerminalProgress()) as (action, is_resumed):
        show(f"{'Undid' if turn == 'undo' else 'Redid'} action {action.number}, by {action.reviewer}: {action.what}.")
        if is_resumed:
            show(f"An earlier `review {turn}` began that and did not end. To {turn} another action, run this again.")
        _learn(run)


def _is_behind(run: "Run") -> bool:
    from labelfactory.pipeline.summary import has_current_dataset

    return not has_current_dataset(run, run.sound_decisions())


def _learn(run: "Run", for_next_round: bool = False) -> None:
    from labelfactory.cli.console import TerminalProgress, show
    from labelfactory.cli.tables import show_summary
    from labelfactory.pipeline.learning import learn
    from labelfactory.pipeline.summary import summarise

    show(f"{(changes := learn(run, TerminalProgress(), for_next_round=for_next_round))}\n")
    if not changes.is_partial:
        return show_summary(summarise(run))
    show("Next: take another queue. The run's dataset has no data.yaml until you have the whole run learn:")
    show(f"  labelfactory review pull {shlex.quote(str(run.folder))}")
