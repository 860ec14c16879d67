"""`eval` never scores a detector on what it was trained on. A released model stands in, with another card."""

import json
import shutil

import pytest
from decided import ACCEPTED, DOUBTFUL, decided_run
from footage import belt_with, write_video
from PIL import Image
from places import unpack

from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT
from labelfactory.core.stored import write_stored
from labelfactory.detector.card import read_card
from labelfactory.detector.examples import read_examples
from labelfactory.detector.seen import SEEN_NAME, write_seen
from labelfactory.media.sampling import Sampling
from labelfactory.pipeline.detect import detect
from labelfactory.pipeline.evaluate import compare, evaluate
from labelfactory.pipeline.export import export_dataset

SIZE = (256, 128)


def scene(number):
    return belt_with(("gear", 10 + 3 * number, 20), size=SIZE, seed=number // 10)


def as_if_trained(model, dataset):
    examples = read_examples([dataset], [], SILENT)
    card = read_card(model).model_copy(update={"frames_seen": examples.frames, "videos_seen": examples.videos})
    write_stored(model / "card.json", card)
    write_seen(model / SEEN_NAME, [*examples.train, *examples.val])


def write_truth(path, frames, scale=1, classes=("gear",)):
    """`frames` has the number of each one's scene, by its file name and index."""
    images = [{"id": at, "file_name": name, "frame_index": index} for at, (name, index) in enumerate(frames)]
    corners = [[scale * float(side) for side in scene(number)[1][0]] for number in frames.values()]
    boxes = [
        {"image_id": at, "category_id": 0, "bbox": [left, top, right - left, bottom - top]}
        for at, (left, top, right, bottom) in enumerate(corners)
    ]
    categories = [{"id": at, "name": name} for at, name in enumerate(classes)]
    path.write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    return path


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Its model was trained on the first second of a video of five."""
    unpack("detector-format-1.tar.xz", folder := tmp_path_factory.mktemp("seen"))
    shutil.rmtree(folder / "run")
    shutil.copytree(folder / "model", folder / "old")
    write_video(folder / "media" / "belt.mp4", [scene(number)[0] for number in range(25)], rate=5)
    # A frame with only a doubtful box is left out of the dataset.
    run = decided_run(folder, lambda _, index: [(scene(index)[1][0], 0, ACCEPTED if index <= 5 else DOUBTFUL)])
    export_dataset(run, "yolo", folder / "dataset")
    as_if_trained(folder / "model", folder / "dataset")
    return folder


def test_frames_beside_those_it_saw_score_neither_the_model_its_run_nor_its_baseline(work):
    truth = write_truth(work / "media" / "truth.json", {("belt.mp4", index): index for index in (2, 9, 14, 20)})
    run = detect(work / "model", work / "media", work / "detected", Sampling(fps=None)).run
    assert [(own.frames, own.learnt_frames) for own in (evaluate(work / "model", truth), evaluate(run, truth))] == [
        (2, 2)
    ] * 2
    result = compare(work / "old", work / "model", truth)
    assert (result.new.frames, result.new.unshared_frames, result.baseline.learnt_frames) == (2, 2, 2)


def test_a_frame_is_known_by_the_name_that_an_export_or_a_hand_off_gave_it(work, tmp_path):
    digest = next(iter(read_card(work / "model").frames_seen))
    names = {"belt.mp4_frame_000009.jpg": 9, f"belt-{digest[:10]}-0000008.jpg": 8, "belt.mp4_frame_000020.jpg": 20}
    for name, number in names.items():
        scene(number)[0].save(tmp_path / name)
    scores = evaluate(
        work / "model", write_truth(tmp_path / "truth.json", {(key, None): n for key, n in names.items()})
    )
    assert (scores.frames, scores.learnt_frames) == (1, 2)


def test_another_tools_pictures_are_known_again_even_when_renamed_and_resized(work, tmp_path):
    model = shutil.copytree(work / "old", tmp_path / "model")
    for folder, numbers, scale in (("theirs", (0, 20), 1), ("copies", (0, 20, 8), 2)):
        (tmp_path / folder).mkdir()
        for number in numbers:
            picture = scene(number)[0].resize((SIZE[0] * scale, SIZE[1] * scale), Image.Resampling.LANCZOS)
            picture.save(tmp_path / folder / f"{folder}{number}.jpg")
        write_truth(tmp_path / folder / "labels.json", {(f"{folder}{n}.jpg", None): n for n in numbers}, scale)
    as_if_trained(model, tmp_path / "theirs" / "labels.json")
    scores = evaluate(model, tmp_path / "copies" / "labels.json")
    assert (scores.frames, scores.learnt_frames) == (1, 2)
    with pytest.raises(InputError, match="trained on or beside every frame"):
        evaluate(model, tmp_path / "theirs" / "labels.json")


def test_a_class_that_the_new_model_lacks_counts_as_missed(work, tmp_path):
    truth = write_truth(work / "media" / "two.json", {("belt.mp4", index): index for index in (14, 20)})
    labels = json.loads(truth.read_text())
    labels["categories"].append({"id": 1, "name": "nut"})
    labels["annotations"] += [{"image_id": at, "category_id": 1, "bbox": [200, 10, 20, 20]} for at in range(2)]
    truth.write_text(json.dumps(labels))
    assert evaluate(work / "old", truth).other_classes == ["nut"]
    assert compare(work / "old", truth, truth).differences.by_class["nut"].f1 == -1
