"""Keyframes and carrying. Most of these find the bright things on a dark belt, so that the right boxes are known."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from footage import belt_with, write_video
from PIL import Image, ImageDraw
from results import boxes_of, run_on
from scipy import ndimage

from labelfactory.core.boxes import Boxes
from labelfactory.core.geometry import iou
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import Camera, load_recipe
from labelfactory.demo.parts import draw_belt, draw_thing, lay
from labelfactory.labeling.deciding.batch import folds_of
from labelfactory.labeling.extraction.candidates import Candidates
from labelfactory.labeling.extraction.extractor import CandidateExtractor, Embedded
from labelfactory.labeling.extraction.propagation import extract_and_carry
from labelfactory.labeling.sources.proposer.finder import ProposalFinder
from labelfactory.media.cameras import region_in_pixels
from labelfactory.media.sampling import Sampling
from labelfactory.media.sources import find_media
from labelfactory.media.video import RawFrame
from labelfactory.models.model_set import ModelSet
from labelfactory.quality.evaluation import score_against
from labelfactory.run.folder import Run
from labelfactory.run.footage import Footage, take_in
from labelfactory.run.frames import Shortcut, load_frames, save_frames
from labelfactory.run.shards import Shard

BELT = draw_belt((640, 384), np.random.default_rng(0))
THINGS = {kind: draw_thing(kind, 84, np.random.default_rng(1)) for kind in ("gear", "bracket", "offcut")}


def scene(*things):
    """Each thing is (kind, left, top). Returns the picture and the boxes of those that are in it whole."""
    picture = BELT.copy()
    boxes = [lay(picture, THINGS[kind], left, top) for kind, left, top in things]
    return picture, Boxes([box for box in boxes if box[0] >= 0 and box[2] <= BELT.width]).xyxy


class BrightThings:
    def find(self, inputs):
        return [Candidates(self._boxes(frame_input), 0, Shortcut.NONE) for frame_input in inputs]

    def _boxes(self, frame_input):
        blobs = ndimage.find_objects(
            ndimage.label(ndimage.maximum_filter(np.asarray(frame_input.picture)[..., 0], 3) > 90)[0]
        )
        boxes = Boxes([(x.start + 1, y.start + 1, x.stop - 1, y.stop - 1) for y, x in blobs])
        boxes = boxes.within(region_in_pixels(frame_input.source.roi, frame_input.picture.size))
        boxes = boxes.take(boxes.sizes.min(axis=1) > 20)
        return boxes.with_columns(proposal_score=np.ones(len(boxes), np.float32), feature=np.zeros((len(boxes), 0)))


def extractor_of(source, plan, models):
    return CandidateExtractor(
        Embedded(source, partial(models.embedder.embed, side=plan.crop_side)), plan.part_sides[0], models.device.is_cpu
    )


@pytest.fixture(scope="module")
def plan(finished_conveyor):
    run = Run.open(finished_conveyor / "run")
    return run.plan(run.job())


@pytest.fixture(scope="module")
def models():
    return ModelSet(load_recipe())


@pytest.fixture
def carried(plan, models, tmp_path):
    def look(pictures, rate=30, extractor=None, cameras=None, **options):
        video = write_video(tmp_path / "clip.mp4", pictures, rate, **options)
        (source,) = take_in(find_media([video]), cameras or {}, tmp_path / "run", [], SILENT)
        with Footage(tmp_path / "run") as footage:
            shard = Shard([(source, np.arange(len(pictures)))])
            return list(extract_and_carry(extractor or extractor_of(BrightThings(), plan, models), shard, footage))

    return look


def keyframes(frames):
    return [frame.index for frame in frames if not frame.shortcut & Shortcut.CARRIED]


def assert_right(frames, scenes):
    """Every whole thing has its box, and every box away from the edge has its thing."""
    assert [frame.index for frame in frames] == list(range(len(scenes)))
    for frame, (_, truth) in zip(frames, scenes, strict=True):
        overlap, inner = iou(truth, frame.boxes.xyxy), (frame.boxes.xyxy[:, 2] > 90) & (frame.boxes.xyxy[:, 0] < 550)
        assert (overlap.max(axis=1, initial=0) > 0.75).all(), frame.index
        assert (overlap.max(axis=0, initial=0)[inner] > 0.75).all(), frame.index
        assert inner.sum() <= len(truth), frame.index


def test_a_still_noisy_scene_is_looked_at_and_converted_once_and_stored_once(carried, monkeypatch, tmp_path):
    still, random, converted, picture = scene(("gear", 60, 40)), np.random.default_rng(0), [], RawFrame.picture
    monkeypatch.setattr(RawFrame, "picture", lambda raw_frame: converted.append(1) or picture(raw_frame))
    noisy = [(np.asarray(still[0]) + random.normal(0, 4, (384, 640, 1))).clip(0, 255) for _ in range(70)]
    frames = carried([Image.fromarray(pixels.astype(np.uint8)) for pixels in noisy], rate=2)
    assert_right(frames, [still] * 70)
    assert (keyframes(frames), len(converted)) == ([0], 1)
    assert [frame.boxes.get("carried").tolist() for frame in frames] == [[False]] + [[True]] * 69
    save_frames(tmp_path / "shard", frames)
    looks = sum(frame.look.nbytes for frame in frames)
    assert (tmp_path / "shard").stat().st_size - looks < 70 * frames[0].boxes["embedding"].nbytes / 4
    assert (load_frames(tmp_path / "shard")[69].boxes["embedding"] == frames[0].boxes["embedding"]).all()


@pytest.mark.parametrize("batch", [1, 8])
def test_parts_that_swing_enter_and_leave_are_followed_from_few_looks(carried, plan, models, batch):
    scenes = [scene(("gear", 280 + round(150 * np.sin(n / 12)), 40), ("bracket", 8 * n - 150, 220)) for n in range(110)]
    extractor = replace(extractor_of(BrightThings(), plan, models), on_cpu=batch == 1)
    frames = carried([picture for picture, _ in scenes], extractor=extractor)
    assert_right(frames, scenes)
    assert len(keyframes(frames)) <= 15


def test_a_moving_part_is_embedded_again_only_when_its_looks_change(carried):
    pictures = [scene(("gear", 20 + 4 * n, 40))[0] for n in range(100)]
    for n, picture in enumerate(pictures[60:], 60):
        picture.paste((220, 30, 30), (52 + 4 * n, 55, 62 + 4 * n, 65))
    frames = carried(pictures, rate=10)
    before, after = ({frame.boxes["embedding"].tobytes() for frame in part} for part in (frames[:49], frames[72:]))
    assert len(keyframes(frames)) >= 9
    assert len(before | after) <= 5
    assert not before & after


@pytest.mark.parametrize("kind", THINGS)
@pytest.mark.parametrize("seed", range(3))
def test_a_part_that_blinks_is_in_exactly_its_frames_beside_one_that_moves(carried, kind, seed):
    shown = np.isin(np.arange(40), np.random.default_rng(seed).choice(40, 4)) ^ (seed == 2)
    scenes = [scene(("gear", 20 + 5 * n, 40), *[(kind, 400, 220)] * bool(shown[n])) for n in range(40)]
    assert_right(carried([picture for picture, _ in scenes]), scenes)


def test_a_part_that_comes_and_goes_inside_a_larger_candidate_is_looked_at(carried):
    pictures = [scene(*[("gear", 250, 150)] * (5 <= n < 20), ("bracket", 2 * n, 280))[0] for n in range(25)]
    for picture in pictures:
        ImageDraw.Draw(picture).rectangle((170, 40, 470, 270), outline="white", width=6)
    gear = scene(("gear", 250, 150))[1]
    assert [bool((iou(gear, frame.boxes.xyxy) > 0.75).any()) for frame in carried(pictures)] == [
        5 <= n < 20 for n in range(25)
    ]


def test_a_part_at_rest_that_gets_a_small_mark_is_embedded_again_and_copies_share_a_fold(carried):
    pictures = [scene(("gear", 60, 40))[0] for _ in range(12)]
    for picture in pictures[6:]:
        picture.paste((220, 30, 30), (92, 55, 102, 65))
    frames = carried(pictures, rate=2)
    embeddings = [frame.boxes["embedding"].tobytes() for frame in frames]
    assert [embeddings.index(own) for own in embeddings] == [0] * 6 + [6] * 6
    assert [folds_of(frame) for frame in frames[:6]] == [folds_of(frames[0])] * 6


def test_no_box_is_carried_across_a_hard_cut(carried):
    scenes = [scene(("gear", 100 + 3 * n, 40)) if n < 23 else scene(("bracket", 100 + 3 * n, 50)) for n in range(40)]
    frames = carried([picture for picture, _ in scenes])
    assert_right(frames, scenes)
    before, after = ({frame.boxes["embedding"].tobytes() for frame in part} for part in (frames[:23], frames[23:]))
    assert not before & after


def test_jumpy_footage_and_motion_at_a_low_rate_are_looked_at_frame_by_frame(carried):
    places = [(40 + 150 * (n % 4), 30 + 110 * (n % 3)) for n in range(12)]
    scenes = [scene(("gear", *place)) for place in places]
    frames = carried([picture for picture, _ in scenes])
    assert_right(frames, scenes)
    assert len(keyframes(frames)) >= 10
    assert keyframes(carried([scene(("gear", 12 * n, 40))[0] for n in range(6)], rate=2)) == list(range(6))


def test_motion_outside_the_region_costs_no_look_and_a_turned_video_is_carried_upright(carried):
    scenes = [scene(("gear", 5 * n, 20), ("bracket", 300, 250)) for n in range(40)]
    frames = carried(
        [picture.rotate(-90, expand=True) for picture, _ in scenes],
        cameras={"low": Camera(paths=["clip.mp4"], roi=(0.3, 0.5, 1, 1))},
        prepare=lambda stream: stream.set_display_rotation(90),
    )
    assert_right(frames, [(None, boxes[1:]) for _, boxes in scenes])
    assert keyframes(frames) == [0]


def test_only_the_tiles_that_changed_are_proposed_again(carried, plan, models, monkeypatch):
    plan = replace(plan, part_sides=(24, 90))
    asked, propose = [], models.proposer.propose
    monkeypatch.setattr(
        models.proposer, "propose", lambda images, texts: asked.append(len(images)) or propose(images, texts)
    )
    wide = [belt_with(("gear", 1500, 60), *more, size=(1800, 256)) for more in ([], [("bracket", 100, 60)])]
    first, second = carried(
        [picture for picture, _ in wide], extractor=extractor_of(ProposalFinder(plan, models), plan, models)
    )
    assert asked[0] > asked[1] == 2
    gear, bracket = iou(np.array(wide[1][1]), second.boxes.xyxy).argmax(axis=1)
    assert second.boxes["carried"][[gear, bracket]].tolist() == [True, False]
    assert (first.shortcut, second.shortcut) == (Shortcut.NONE, Shortcut.REUSED)


def test_the_conveyor_is_labelled_on_every_frame_and_no_carry_then_looks_at_the_rest(conveyor, processed):
    first_second = Sampling(fps=None, end=1)
    result = run_on(conveyor, sampling=Sampling(fps=None)).result
    assert result.carried_frames >= 30
    assert score_against(Run.open(conveyor / "run").decisions(), conveyor / "truth.json").overall.f1 >= 0.92
    with_carry = boxes_of(conveyor / "run")
    assert {box["carried"] for box in with_carry["annotations"]} == {True, False}
    assert "carried from keyframes" in (conveyor / "run" / "report.html").read_text()

    processed.clear()
    pilot = run_on(conveyor, sampling=first_second, carry=False)
    assert pilot.result.carried_frames == 0
    assert 0 < len(processed) < 10
    assert not any(box["carried"] for box in boxes_of(pilot.run)["annotations"])
    run_on(conveyor, sampling=Sampling(fps=None))
    assert boxes_of(conveyor / "run") == with_carry
