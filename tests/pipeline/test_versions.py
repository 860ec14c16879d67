"""Versions of a dataset: what gets one, what it keeps, and what it survives."""

import json
import shutil

import numpy as np
import pytest
from places import RELEASED, unpack
from results import boxes_of
from reviewing import answer, complete, draw, ids_on
from scripted import BLUE, DOUBTFUL, RED, SURE, Guesser, scripted_run

from labelfactory.core.errors import InputError
from labelfactory.detector.examples import lineage_of
from labelfactory.export.ledger import Ledger
from labelfactory.labeling.sources import registry
from labelfactory.pipeline import train
from labelfactory.pipeline.export import export_dataset
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.review import freeze_test_set, take_verdicts, undo
from labelfactory.pipeline.summary import summarise
from labelfactory.pipeline.versions import list_versions, open_run
from labelfactory.run.folder import Run
from labelfactory.run.versions import deltas, store

PHOTOS = [[RED] * (1 + number % 5) + [BLUE] * (number // 5) for number in range(15)]


@pytest.fixture
def run(tmp_path, monkeypatch, no_models):
    no_models()
    for name in list(registry.SOURCES):
        monkeypatch.delitem(registry.SOURCES, name)
    monkeypatch.setitem(registry.SOURCES, Guesser.name, Guesser)
    monkeypatch.setattr(Guesser, "scores", {RED: SURE, BLUE: DOUBTFUL})
    return scripted_run(tmp_path, PHOTOS)


def names(run):
    return [own.version for own in list_versions(run)]


def reject(run, position):
    answer(run, {ids_on(run, position)[0]: "reject"})
    learn(run)


def files_in(dataset):
    paths = (path for kind in ("images", "labels") for path in (dataset / kind).rglob("[!.]*.*"))
    return {path.relative_to(dataset): path.read_bytes() for path in paths}


def labels_of(path, scratch):
    export_dataset(path, "boxes", scratch / "boxes.json")
    return json.loads((scratch / "boxes.json").read_text())


def test_each_version_is_exported_as_it_was_published_after_any_later_review(run, tmp_path):
    def freeze():
        complete(run, 3)
        freeze_test_set(run)

    reviews = [
        lambda: answer(run, {ids_on(run, 1)[0]: "reject", ids_on(run, 2)[1]: "blue"}),
        lambda: draw(run, 7, (200.3, 10.7, 230.1, 50.9), BLUE),
        freeze,
        lambda: answer(run, {ids_on(run, 2)[1]: "red"}, reviewer="second"),
    ]
    published = [(boxes_of(run.folder), files_in(run.dataset), summarise(run).result)]
    for review in reviews:
        review()
        learn(run)
        published.append((boxes_of(run.folder), files_in(run.dataset), summarise(run).result))
    assert len(set(names(run))) == len(published)
    for name, (boxes, files, result) in zip(names(run), published, strict=True):
        export_dataset(past := f"{run.folder}@{name}", "yolo", tmp_path / name)
        assert (labels_of(past, tmp_path), files_in(tmp_path / name), summarise(past).result) == (boxes, files, result)
        assert lineage_of(tmp_path / name).version == name
        assert f"version {name}" in (tmp_path / name / "DATASET_CARD.md").read_text()
    causes = [
        "expand",
        "review: 2 verdicts",
        "review: 1 verdict",
        "review: 4 verdicts, 1 frame completed, 1 frame frozen",
    ]
    assert [own.cause for own in list_versions(run)][:4] == causes
    assert not [path for path in run.versions.folder.iterdir() if path.stat().st_size > 4000]


def test_a_version_names_its_content_wherever_and_whenever_that_was_made(run, tmp_path):
    learn(run)
    (first,) = names(run)
    assert names(scripted_run(tmp_path / "elsewhere", PHOTOS)) == [first]
    reject(run, 1)
    undo(run)
    learn(run)
    assert names(run)[::2] == [first, first] != names(run)[:2]
    assert list_versions(run)[-1].cause == "review: 1 action undone"


def test_a_version_keeps_its_frames_when_the_rules_change_and_can_be_thinned(run, tmp_path, monkeypatch):
    monkeypatch.setattr("labelfactory.export.choosing._usable", lambda *_, **__: [])
    (version,) = list_versions(run)
    whole, thin = (export_dataset(f"{run}@{version.version[:5]}", "coco", tmp_path / str(n), n) for n in (None, 4))
    assert (whole.train, whole.val, whole.boxes) == (version.train, version.val, version.boxes)
    assert (thin.train + thin.val, thin.left_out["over --max-images"]) == (4, version.train + version.val - 4)


def test_a_version_is_refused_wherever_it_would_be_written(run, tmp_path):
    past = f"{run.folder}@{names(run)[0]}"
    for write in (lambda: learn(past), lambda: learn(open_run(past)), lambda: take_verdicts(past, tmp_path / "x.csv")):
        with pytest.raises(InputError, match="can only be read"):
            write()
    with pytest.raises(InputError, match="can only be read"), Run(past).writing():
        pass
    with pytest.raises(InputError, match="has no version 'v9'"):
        open_run(f"{run.folder}@v9")
    shutil.copytree(run.folder, odd := tmp_path / "run@home")
    assert (open_run(odd).folder, open_run(f"{odd}@{names(run)[0]}").folder) == (odd, odd)


@pytest.mark.parametrize("stage", [(store, "save_arrays"), (Ledger, "commit")], ids=["version", "dataset"])
def test_a_kill_while_publishing_leaves_the_earlier_versions_whole(run, tmp_path, monkeypatch, stage):
    def killed(*_):
        raise KeyboardInterrupt

    before, (first,) = boxes_of(run.folder), names(run)
    with monkeypatch.context() as patch:
        patch.setattr(*stage, killed)
        with pytest.raises(KeyboardInterrupt):
            reject(run, 1)
    assert labels_of(f"{run}@{first}", tmp_path) == before
    learn(run)
    assert names(run) == [first, summarise(run).version]


def test_a_damaged_version_is_named_and_spoils_no_version_that_comes_after_the_damage(run, tmp_path):
    reject(run, 1)
    first = min(run.versions.folder.glob("0*"))
    first.write_bytes(first.read_bytes()[:-3] + b"bad")
    reject(run, 2)
    with pytest.raises(InputError, match=f"{first.name} is damaged"):
        open_run(f"{run}@{names(run)[1]}")
    assert labels_of(f"{run}@{names(run)[2]}", tmp_path) == boxes_of(run.folder)


def test_a_long_chain_of_versions_starts_afresh(run, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_MAX_CHAIN", 2)
    reject(run, 1), reject(run, 2)
    min(run.versions.folder.glob("0*")).unlink()
    assert labels_of(f"{run}@{names(run)[-1]}", tmp_path) == boxes_of(run.folder)


@pytest.mark.parametrize("archive", sorted(RELEASED.glob("run-*.tar.xz")), ids=lambda path: path.name)
def test_a_released_runs_dataset_becomes_its_first_version_even_if_it_is_reviewed_first(archive, tmp_path):
    unpack(archive.name, tmp_path)
    run = Run.open(tmp_path / "run")
    contents = json.loads((run.dataset / "contents.json").read_text())
    (listed,) = list_versions(shutil.copytree(run.folder, tmp_path / "listed"))
    before = boxes_of(tmp_path / "listed")
    answer(run, {before["annotations"][-1]["box_id"]: "reject"})
    learn(run)
    assert names(run)[:1] == [listed.version] != names(run)[1:]
    assert labels_of(f"{run}@{listed.version}", tmp_path) == before
    export_dataset(f"{run}@{listed.version}", "yolo", tmp_path / "then")
    assert json.loads((tmp_path / "then" / "contents.json").read_text())["images"].keys() == contents["images"].keys()


def test_training_on_a_version_takes_its_labels_and_names_it_with_its_recipe_and_test_set(run, tmp_path, monkeypatch):
    def trained(datasets, *arguments):
        raise LookupError(files_in(datasets[0]), arguments[-1])

    complete(run, 3)
    freeze_test_set(run)
    learn(run)
    files, name = files_in(run.dataset), names(run)[-1]
    reject(run, 1)
    monkeypatch.setattr(train, "train_on_datasets", trained)
    with pytest.raises(LookupError) as given:
        train.train_detector(f"{run}@{name}", tmp_path / "model")
    seen, (lineage,) = given.value.args
    assert (seen, lineage.title, lineage.test_set.frames) == (files, f"run@{name}", 1)
    assert lineage.recipe["dataset"]["val_share"] == run.job().recipe.dataset.val_share


def test_the_command_lists_the_versions_oldest_first(run, cli):
    reject(run, 1)
    listed = json.loads(cli("versions", run.folder, "--json").stdout)
    assert [own["version"] for own in listed] == names(run)
    assert listed[0]["boxes"] > listed[1]["boxes"] > 0
    assert listed[0]["grades"].keys() == {"red", "blue"}
    assert "review: 1 verdict" in cli("versions", run.folder).stdout.splitlines()[-1]


@pytest.mark.parametrize("seed", range(3))
def test_any_table_comes_back_from_its_difference_whatever_its_keys(seed):
    random = np.random.default_rng(seed)
    earlier, table = (
        {name: random.integers(-(2**31), 2**31, count).astype(np.int32) for name in "ab"}
        for count in (40 * seed, 50 * (seed != 1))
    )
    keys = [random.integers(0, 60, len(own["a"])).astype(np.uint64) for own in (table, earlier)]
    back = deltas.table_from(deltas.table_delta(table, keys[0], earlier, keys[1]), earlier)
    assert {name: own.tolist() for name, own in back.items()} == {name: own.tolist() for name, own in table.items()}


def test_an_object_comes_back_from_its_difference_with_its_keys_in_order():
    earlier = {"same": 1, "gone": 2, "inner": {"a": [1], "b": None}, "turned": {"x": 1, "y": 2}, "was": {"a": 1}}
    content = {"same": 1, "inner": {"b": {}, "c": []}, "turned": {"y": 2, "x": 1}, "was": None, "new": None}
    assert json.dumps(deltas.json_from(deltas.json_delta(content, earlier), earlier)) == json.dumps(content)
