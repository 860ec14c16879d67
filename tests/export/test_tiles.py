"""A line-scan camera's picture is exported as tiles, and a detector sees it at the scale of those."""

import json

import numpy as np
import pytest
from decided import ACCEPTED, DOUBTFUL, decided_run
from PIL import Image

import labelfactory as lf
from labelfactory.core.boxes import Boxes
from labelfactory.core.shapes import Shape, with_shapes
from labelfactory.detector.examples import read_examples
from labelfactory.detector.framing import framing_for
from labelfactory.export.tiles import in_tile, tiles_of
from labelfactory.run.pictures import IGNORE_COLOUR

LENGTH, BREADTH = 66_000, 64
# Parts every 500 px lie wherever an even cut would.
STARTS = range(100, 9000, 500)


@pytest.fixture(params=[False, True], ids=["tall", "wide"])
def run(tmp_path, request):
    def box(start):
        return (start, 8, start + 200, 56) if request.param else (8, start, 56, start + 200)

    scan = Image.new("RGB", (LENGTH, BREADTH) if request.param else (BREADTH, LENGTH))
    for start in (*STARTS, 40_000):
        scan.paste("red", box(start))
    (tmp_path / "media").mkdir()
    scan.save(tmp_path / "media" / "scan.png")
    return decided_run(tmp_path, lambda *_: [*((box(own), 0, ACCEPTED) for own in STARTS), (box(40_000), 0, DOUBTFUL)])


def test_every_part_is_whole_in_one_tile_and_keeps_its_size(run, tmp_path):
    counts = lf.export_dataset(run, "yolo", out := tmp_path / "out", max_size=1024)
    examples = read_examples([out], [], lf.Progress())
    crops = [Image.open(own.path).crop(box) for own in examples.train for box in own.boxes.xyxy.round().tolist()]
    assert [sorted(crop.size) for crop in crops] == [[48, 200]] * len(STARTS)
    assert min(np.asarray(crop)[..., 0].mean() for crop in crops) > 235
    assert (counts.train, counts.boxes) == (len(examples.train), len(STARTS))
    assert sum(max(own.size) for own in examples.train) == LENGTH
    assert max(max(own.size) for own in examples.train) <= 1024
    (hidden,) = (Image.open(own.path).crop(box) for own in examples.train for box in own.ignored.tolist())
    assert np.asarray(hidden).mean(axis=(0, 1)) == pytest.approx(IGNORE_COLOUR, abs=5)
    assert all("tile" in own for own in json.loads((out / "contents.json").read_text())["images"].values())
    framing = framing_for(examples.train, examples.frame_size)
    assert {framing.scale(size) for size in (examples.train[0].size, (64, LENGTH), (64, 5000))} == {1.5}


def test_a_part_that_is_longer_than_a_tile_has_a_piece_in_each():
    size, outline = (100, 5000), np.array([[10.0, 0], [30, 0], [30, 5000], [10, 5000]])
    scratch = with_shapes(Boxes([[10, 0, 30, 5000]]), [Shape(polygons=(outline,)).with_oriented()])
    pieces = [in_tile(scratch, tile, size) for tile in tiles_of(size, scratch.xyxy, None)]
    assert [own.xyxy.tolist() for own in pieces] == [[[10, 0, 30, 1250]]] * 4
    assert [own["shape"][0].mask.bounds for own in pieces] == [(10, 0, 30, 1250)] * 4


@pytest.mark.parametrize("size", [(3840, 1080), (8000, 6000), (384, 96)])
def test_an_ordinary_picture_stays_whole(size):
    assert tiles_of(size, np.zeros((0, 4)), 640) == []
