"""What the outputs must not show: passwords, people's names, and what lies outside a region of interest."""

import base64
import io
import re

import av
import numpy as np
import pytest
from decided import ACCEPTED, DOUBTFUL, decided_run
from footage import write_video
from PIL import Image

import labelfactory as lf
from labelfactory.core.errors import InputError
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import Camera, load_recipe
from labelfactory.engine.base import LOCAL
from labelfactory.media.sources import find_media
from labelfactory.pipeline.job import sources_of
from labelfactory.report.samples import take_samples
from labelfactory.report.scene_pictures import frame_pictures
from labelfactory.review.next_frames import next_frames


@pytest.mark.parametrize(
    "words",
    [
        ["count", "model", "rtsp://line:hidden@127.0.0.1/belt"],
        ["count", "model", "RTSPS://line:two hidden words@127.0.0.1/belt"],
        ["count", "model", "rtsp://127.0.0.1/belt?password=hidden"],
        ["count", "model", "http://line:hidden@127.0.0.1/belt.mjpg"],
        ["count", "http://line:hidden@127.0.0.1/belt.mjpg", "--line", "9,0,9,99"],
        ["detect", "model", "--runtime", "rtsp://line:hidden@127.0.0.1"],
        ["rtsp://line:hidden@127.0.0.1"],
    ],
)
def test_an_address_in_the_wrong_place_is_refused_without_its_password(cli, tmp_path, words):
    done = cli(*words, "--out", tmp_path / "events.csv", code=2)
    assert "127.0.0.1" in done.stderr
    assert "hidden" not in done.stdout + done.stderr


@pytest.fixture
def run(tmp_path):
    """All is magenta outside the region of interest, and the parts lie at its edge."""
    picture = Image.new("RGB", (160, 96), "magenta")
    picture.paste("white", (0, 0, 84, 96))
    write_video(tmp_path / "media" / "belt.mp4", [picture] * 3)
    recipe = load_recipe().model_copy(update={"cameras": {"belt": Camera(paths=["*"], roi=(0, 0, 80, 96))}})
    return decided_run(
        tmp_path, lambda *_: [((60, 5, 80, 25), 0, ACCEPTED), ((60, 60, 80, 80), 0, DOUBTFUL)], recipe=recipe
    )


def has_magenta(picture):
    red, green, blue = np.asarray(picture.convert("RGB"), int).T
    return bool((np.minimum(red, blue) - green > 150).any())


def pictures_in(text):
    encoded = re.findall(r"data:image/jpeg;base64,([\w+/=]+)", text)
    assert encoded
    return [Image.open(io.BytesIO(base64.b64decode(own))) for own in encoded]


def test_the_report_hides_what_lies_outside_the_region_of_interest(run):
    with run.footage() as footage:
        assert not any(map(has_magenta, pictures_in(str(take_samples(run.decisions(), footage, None)))))


def test_the_pictures_of_scenes_and_of_frames_to_label_hide_it(run):
    frames = next_frames(decisions := run.decisions(), 1)
    with run.footage() as footage:
        shown = [frame_pictures(decisions, footage, frames, boxed) for boxed in (False, True)]
    assert not any(map(has_magenta, pictures_in(str(shown))))


def test_a_review_sheet_hides_it(run, cli, tmp_path):
    cli("review", "queue", run.folder, "--size", 2, "--out", tmp_path / "queue.json", "--sheet", tmp_path / "sheet")
    assert not any(map(has_magenta, pictures_in((tmp_path / "sheet" / "sheet.html").read_text())))


def test_a_drawn_video_hides_it(run):
    lf.count(run, ["40,0,40,96"], video=True)
    with av.open(next(run.videos.glob("*.mp4"))) as video:
        assert not has_magenta(next(video.decode(video=0)).to_image())


def test_a_frame_in_a_notebook_hides_it(run):
    _, frame = next(run.labels())
    assert (has_magenta(frame.picture()), has_magenta(frame.annotated())) == (True, False)


def test_a_rerun_that_forgets_the_recipe_does_not_uncover_what_lies_outside_the_region(run, tmp_path):
    def sources_with(recipe):
        return sources_of(find_media([tmp_path / "media"]), [], recipe, run, run.job(), LOCAL, SILENT)

    with pytest.raises(InputError, match=r"belt\.mp4 has a region of interest.*--recipe"):
        sources_with(load_recipe())
    whole = load_recipe().model_copy(update={"cameras": {"belt": Camera(paths=["*"])}})
    assert sources_with(whole)[0].roi is None
