"""Whatever is deleted, damaged or killed, labels never change without a word, and what can be made again is."""

import json
import shutil
from unittest.mock import Mock

import pytest
from results import boxes_of, command, dataset_files, run_on
from reviewing import answer, queue_of
from safetensors import safe_open
from safetensors.numpy import save_file

from labelfactory.core.arrays import load_arrays
from labelfactory.core.errors import BusyError, DamagedFileError, InputError
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline import learning
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.learning import Need, decisions_of, learn
from labelfactory.pipeline.summary import summarise
from labelfactory.run.folder import Run


@pytest.fixture
def run(conveyor):
    return Run.open(conveyor / "run")


def named(run, reviewed=False):
    boxes = boxes_of(run.folder)
    return {
        box["box_id"]: boxes["categories"][box["category_id"] - 1]["name"]
        for box in boxes["annotations"]
        if box.get("reviewed") or not reviewed
    }


def review_some(run):
    verdicts = dict(list(named(run).items())[::4])
    assert set(verdicts.values()) == {"bracket", "gear"}
    answer(run, verdicts)
    return verdicts


def renamed(verdicts):
    return {box_id: name.replace("gear", "a gear") for box_id, name in verdicts.items()}


def as_first_released(run):
    for path in run.review.glob("verdicts/*.json"):
        batch = json.loads(path.read_text())
        del batch["crops"], batch["borrowed_by"], batch["checksum"]
        path.write_text(json.dumps(batch | {"format": 1}))


def keep_only(folder, *names):
    for path in folder.iterdir():
        if path.name not in names:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def zero_a_third(path):
    content = bytearray(path.read_bytes())
    third = len(content) // 3
    content[third : 2 * third] = bytes(third)
    path.write_bytes(content)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("kept", [("review", "evidence"), ("review",), ("review", "run.json")], ids=" ".join)
def test_verdicts_keep_their_classes_when_the_order_changes_and_the_run_is_lost(conveyor, run, kept):
    verdicts = review_some(run)
    (conveyor / "templates" / "gear").rename(conveyor / "templates" / "a gear")
    run_on(conveyor)
    keep_only(run.folder, *kept)
    assert run_on(conveyor).classes == ["bracket", "a gear"]
    assert named(run, reviewed=True) == renamed(verdicts)


def test_verdicts_with_no_crops_are_refused_after_a_rename_and_the_advice_restores_them(conveyor, run):
    verdicts = review_some(run)
    as_first_released(run)
    keep_only(run.folder, "review", "evidence")
    gears = (conveyor / "templates" / "gear").rename(conveyor / "templates" / "a gear")
    with pytest.raises(InputError, match="call its folder 'gear'"):
        run_on(conveyor)
    gears.rename(conveyor / "templates" / "gear")
    run_on(conveyor)
    (conveyor / "templates" / "gear").rename(gears)
    run_on(conveyor)
    assert named(run, reviewed=True) == renamed(verdicts)


def test_verdicts_that_are_copied_into_a_run_with_other_ids_keep_their_classes(conveyor, run):
    verdicts = review_some(run)
    (conveyor / "templates" / "gear").rename(conveyor / "templates" / "a gear")
    other = Run.open(expand([conveyor / "media"], conveyor / "templates", conveyor / "other").run)
    assert other.job().class_names == ["a gear", "bracket"]
    shutil.copytree(run.review, other.review)
    assert named(other, reviewed=True) == renamed(verdicts)
    as_first_released(other)
    with pytest.raises(InputError, match="from another run"):
        named(other)


@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_shard_with_zeros_in_it_is_never_decided_from_and_is_made_again(conveyor, run, processed, has_checksum):
    before, (shard,) = boxes_of(run.folder), run.folder.glob("evidence/*/shards/*.safetensors")
    if not has_checksum:
        with safe_open(shard, "numpy") as file:
            header, arrays = json.loads(file.metadata()["header"]), load_arrays(shard, version=3)[1]
        del header["checksum"]
        save_file(arrays, shard, {"header": json.dumps(header)})
        run_on(conveyor)
        assert not processed
    zero_a_third(shard)
    with pytest.raises(DamagedFileError):
        learn(run)
    run_on(conveyor)
    assert len(processed) == 12
    assert boxes_of(run.folder) == before


@pytest.mark.parametrize(
    "pattern", ["decisions/index.json", "decisions/*/0*.safetensors", "dataset/contents.json", "dataset/*-files.json"]
)
def test_status_survives_a_damaged_file_and_review_pull_makes_it_again(run, cli, pattern):
    review_some(run)
    learn(run)
    before, (path,) = dataset_files(run.folder), run.folder.glob(pattern)
    truncate(path)
    assert ("is damaged" in cli("status", run.folder).stdout) == ("-files" not in pattern)
    assert "is damaged" not in cli("review", "pull", run.folder).stdout
    assert {name: content for name, content in dataset_files(run.folder).items() if name.parts[0] != "edited"} == before


def test_export_makes_damaged_decisions_again_and_expand_a_damaged_job(conveyor, run, processed):
    review_some(run)
    before = boxes_of(run.folder)
    zero_a_third(next(run.folder.glob("decisions/*/0*.safetensors")))
    with pytest.raises(DamagedFileError, match=str(run.decisions_folder)):
        list(run.decisions().frames())
    assert boxes_of(run.folder) == before
    truncate(run.folder / "run.json")
    run_on(conveyor)
    assert (boxes_of(run.folder), processed) == (before, [])


def test_a_lost_list_of_files_loses_no_edit_and_leaves_no_stale_image(conveyor, run):
    before = dataset_files(run.folder)
    label = next(run.dataset.glob("labels/train/*.txt"))
    label.write_text("mine")
    shutil.copy(next(run.dataset.glob("images/train/*.jpg")), run.dataset / "images" / "train" / "stale.jpg")
    (run.dataset / "labelfactory-files.json").unlink()
    run_on(conveyor)
    after = dataset_files(run.folder)
    assert {name.name for name in after.keys() - before.keys()} == {label.name, "stale.jpg"}
    assert {name: content for name, content in after.items() if name.parts[0] != "edited"} == before


def test_a_damaged_queue_is_passed_over_and_a_damaged_verdict_is_not(run, cli):
    box = next(box for box in queue_of(run, 200) if box["state"] == "accepted")
    truncate(next(run.review.glob("queues/*.json")))
    answer(run, {box["box_id"]: "reject"})
    assert box["box_id"] not in named(run)
    assert "holds no verdict" in cli("status", run.folder).stdout
    truncate(next(run.review.glob("verdicts/*.json")))
    assert "Restore it from a copy" in cli("status", run.folder, code=2).stderr


def reject_most_gears(run):
    gears = [box_id for box_id, name in named(run).items() if name == "gear"]
    answer(run, dict.fromkeys(gears[:-3], "reject"))


def test_export_finishes_the_learning_that_a_killed_apply_left(run, tmp_path):
    reject_most_gears(run)
    unbroken = Run.open(shutil.copytree(run.folder, run.folder.with_name("unbroken")))
    assert learn(unbroken).lost
    assert boxes_of(run.folder) == boxes_of(unbroken.folder)
    assert dataset_files(run.folder) == dataset_files(unbroken.folder)


def test_a_dataset_that_a_kill_left_behind_its_decisions_is_refreshed(run, monkeypatch):
    before = dataset_files(run.folder)
    reject_most_gears(run)
    with monkeypatch.context() as patch:
        patch.setattr("labelfactory.pipeline.publishing.write_dataset", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            learn(run)
    assert "older than some verdicts" in summarise(run).notes[-1]
    decisions_of(run, Need.LEARNT)
    assert dataset_files(run.folder) != before
    assert not any("older than" in note for note in summarise(run).notes)


def test_on_a_busy_run_learning_and_exporting_fail_and_the_verdicts_wait(run, monkeypatch):
    monkeypatch.setattr(learning, "_WAIT_S", 0)
    reject_most_gears(run)
    with run.writing():
        for command_that_learns in (lambda: learning.learn(run, wait_s=0), lambda: boxes_of(run.folder)):
            with pytest.raises(BusyError, match="They are kept"):
                command_that_learns()
        assert queue_of(run, 5)
    assert "gear" not in named(run).values()


@pytest.mark.parametrize("options", [["--sample", 4], ["--end", 2]], ids=lambda options: options[0])
def test_a_pilot_after_a_full_run_leaves_it_whole_and_says_what_it_is(conveyor, run, cli, options, tmp_path):
    review_some(run)
    before = boxes_of(run.folder), dataset_files(run.folder), run.report.read_bytes()
    done, pilot = cli(*command(conveyor, *options)), Run.open(run.folder / "pilot")
    assert "0 still to process" in done.stderr
    assert (boxes_of(run.folder), dataset_files(run.folder), run.report.read_bytes()) == before
    assert "pilot" not in cli("status", run.folder).stdout.replace(str(tmp_path), "")
    assert json.loads(cli("status", pilot.folder, "--json").stdout)["pilot"]
    assert named(pilot, reviewed=True)
    cli("export", pilot.folder, "--format", "coco", "--out", tmp_path / "coco")
    files = [pilot.report, *(pilot.dataset / name for name in ("data.yaml", "contents.json", "DATASET_CARD.md"))]
    texts = [path.read_text() for path in (*files, tmp_path / "coco" / "annotations" / "instances_train.json")]
    assert all("This is a pilot" in text for text in (*texts, done.stdout, boxes_of(pilot.folder)["info"]["pilot"]))
    assert run_on(conveyor, sampling=Sampling(sample=2)).run == pilot.folder
