"""An output of a later format, or one that someone has changed, is never replaced."""

import json
import shutil

import numpy as np
import pytest
from decided import write_dataset
from footage import numbered, write_video
from gestures import write_recordings

from labelfactory.actions.hands.extracting import find_hands
from labelfactory.actions.settings import ActionSettings
from labelfactory.actions.training import pretrain, train_actions
from labelfactory.core.arrays import save_arrays
from labelfactory.core.errors import InputError
from labelfactory.core.files import shipped
from labelfactory.detector.training import DetectorSettings, train_on_datasets
from labelfactory.procedure.building import build
from labelfactory.procedure.following import Follower
from labelfactory.procedure.objects.training import train_classifier
from labelfactory.procedure.signing import write_unless_edited
from labelfactory.segmentation.settings import SegmenterSettings
from labelfactory.segmentation.training import train_segmenter
from labelfactory.study.studying import study

LATER = "has format {}.*Upgrade"
# The first format that is too late. For every other kind it is 2.
NEXT_FORMAT = {"procedure check": 3, "segmenter": 3, "time study": 3}


@pytest.fixture(scope="module")
def work(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    write_recordings(folder / "takes", folder / "steps.csv", range(3))
    write_dataset(folder / "dataset", "[nut]", ["0 .5 .5 .5 .5"])
    build(write_video(folder / "take.mp4", [numbered(at) for at in range(30)]), folder / "procedure")
    return folder


def trainer(train, settings):
    return lambda work, out: train(work / "takes", work / "steps.csv", out, settings)


WRITERS = {
    "procedure check": (
        "a.check.json",
        lambda work, out: Follower(work / "procedure", out / "a.csv").follow(work / "take.mp4"),
    ),
    "time study": ("summary.json", lambda work, out: study(work / "steps.csv", out)),
    "actions": ("card.json", trainer(train_actions, ActionSettings(steps=1))),
    "pretrained": ("card.json", lambda work, out: pretrain(work / "takes", out, settings=ActionSettings(steps=1))),
    "segmenter": ("card.json", trainer(train_segmenter, SegmenterSettings(steps=1))),
    "detector": ("card.json", lambda work, out: train_on_datasets([work / "dataset"], out, DetectorSettings(steps=1))),
    "classifier": ("card.json", lambda _, out: train_classifier(shipped("templates"), out)),
}


@pytest.mark.parametrize("is_later", [True, False])
@pytest.mark.parametrize("kind", WRITERS)
def test_a_record_of_our_kind_that_cannot_be_read_is_kept(work, tmp_path, kind, is_later):
    version = NEXT_FORMAT.get(kind, 2) if is_later else 1
    message = LATER.format(version) if is_later else "is damaged"
    name, write = WRITERS[kind]
    (tmp_path / name).write_text(record := json.dumps({"format": version, "kind": kind, "notes": "signed off"}))
    with pytest.raises(InputError, match=message):
        write(work, tmp_path)
    assert (tmp_path / name).read_text() == record


@pytest.mark.parametrize("kind", ["procedure check", "time study", "actions", "pretrained", "segmenter"])
def test_an_output_that_is_as_it_was_written_is_replaced(work, tmp_path, kind):
    name, write = WRITERS[kind]
    write(work, tmp_path)
    first = (tmp_path / name).stat().st_ino
    write(work, tmp_path)
    assert (tmp_path / name).stat().st_ino != first


def test_landmarks_of_a_later_format_are_kept(work, tmp_path):
    np.savez(tmp_path / "take.npz", format=2, key="other settings")
    with pytest.raises(InputError, match=LATER.format(2)):
        find_hands([work / "take.mp4"], tmp_path)
    assert np.load(tmp_path / "take.npz")["format"] == 2


@pytest.mark.parametrize(
    ("name", "version", "write"),
    [
        ("expert/reference.safetensors", 3, lambda path: save_arrays(path, {}, {"a": np.zeros(1)}, version=3)),
        ("procedure.yaml", 2, lambda path: write_unless_edited(path, "format: 2")),
    ],
)
def test_a_procedure_of_a_later_format_is_not_built_over(work, tmp_path, name, version, write):
    folder = shutil.copytree(work / "procedure", tmp_path / "procedure")
    write(folder / name)
    later = (folder / name).read_bytes()
    with pytest.raises(InputError, match=LATER.format(version)):
        build(work / "take.mp4", folder)
    assert (folder / name).read_bytes() == later
