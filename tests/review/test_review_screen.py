"""One key a verdict, undo, and verdicts only on what was seen, in a real browser."""

import signal

import pytest
from browser import GLANCE_MS, browsing, new_page, running
from decided import ACCEPTED, DOUBTFUL, decided_run, write_photos
from results import boxes_of
from reviewing import accepted_on, answer, draw, frame_at, ids_on

from labelfactory.labeling.known import known_frames
from labelfactory.pipeline.export import export_dataset
from labelfactory.pipeline.review import review_history, take_verdicts, write_queue
from labelfactory.run.folder import Run
from labelfactory.run.outcomes import Reason

# Of a canvas's pixels, those that are as light and as blue as a mask makes a part.
_TINTED_SHARE = """(own) => own.getContext("2d").getImageData(0, 0, own.width, own.height).data
    .filter((blue, at, all) => at % 4 === 2 && blue > 170 && all[at - 1] > 140 && blue - all[at - 2] > 50).length
    / (own.width * own.height)"""


def counting(run):
    return [verdict for batch in run.log.read().values() for verdict in batch.verdicts]


def test_each_key_gives_its_verdict_and_any_can_be_undone_even_after_learning_and_reopening(conveyor, tmp_path):
    run, before = Run(conveyor / "run"), boxes_of(conveyor / "run")
    with running(tmp_path / "log", "review", "open", run.folder, "--size", 6) as app, browsing(app.address) as tab:
        seen = []
        for key in "ar2bsa":
            seen.append(tab.crop_id())
            tab.keys(key)
        tab.screen_says("You skipped 1 crop")
        for button in tab.screen.locator("footer button:visible").all():
            assert sum(button.bounding_box()[key] for key in ("y", "height")) <= 720
        tab.keys("u")
        assert tab.crop_id() == seen[-1]
        tab.wait_until(lambda: len(counting(run)) == 4)
        given = [(own.box_id, own.class_id, own.bad_box) for own in counting(run)]
        assert given[1:] == [(seen[1], None, False), (seen[2], 1, False), (seen[3], None, True)]
        assert (given[0][0], given[0][1] is None) == (seen[0], False)
        tab.keys("l")
        tab.screen_says("Accepted boxes went from")
        app.send(signal.SIGINT)
        app.finish()
    with running(tmp_path / "log", "review", "open", run.folder) as app, browsing(app.address) as tab:
        for _ in range(4):
            tab.keys("h")
            tab.screen.get_by_role("button", name="Undo", exact=True).first.click()
            tab.screen_says("Is this")
        app.send(signal.SIGINT)
        app.finish()
    assert (boxes_of(run.folder), [own.is_undone for own in review_history(run)]) == (before, [True] * 5)


def test_a_long_track_is_judged_on_frames_that_are_not_loaded_and_a_large_run_learns_in_part(conveyor, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nos.environ['FIFTYONE_DO_NOT_TRACK'] = 'true'\n"
        "from labelfactory.review.app import launching\nlaunching.users_server()\n"
        "from labelfactory.review.app import loading, screen_server\nfrom labelfactory.run import decisions\n"
        "loading._MAX_FRAMES, screen_server._STRETCHES, decisions._LARGE_FROM_BOXES = 1, 2, 10\n"
    )
    run, before = Run(conveyor / "run"), boxes_of(conveyor / "run")["annotations"]
    words = ["review", "open", run.folder, "--size", 1]
    with running(tmp_path / "log", *words, PYTHONPATH=str(tmp_path)) as app, browsing(app.address) as tab:
        assert "of 12 frames" in app.output
        tab.keys("m")
        (track,) = {box["track_id"] for box in before if box["box_id"] == tab.crop_id()}
        tab.keys("t")
        tab.screen_says("Each crop stands for the boxes around it")
        tab.keys("r")
        tab.screen_says("along the track")
        assert {own.box_id for own in counting(run)} == {box["box_id"] for box in before if box["track_id"] == track}
        tab.keys("u")
        tab.screen_says("Undone")
        assert not counting(run)
        tab.keys("qal")
        tab.screen_says("only its most uncertain stretches have learnt")
        tab.keys("m")
        tab.screen_says("Open the App again for the sample")


def test_masks_are_drawn_on_their_frames(conveyor, tmp_path):
    export_dataset(conveyor / "run", "coco", tmp_path / "coco", max_images=2, shapes=True)
    with running(tmp_path / "log", "review", "open", conveyor / "run") as app, browsing(app.address) as tab:
        with tab.page.expect_response(lambda own: "paginateSamples" in (own.request.post_data or "")) as loaded:
            tab.show("frames")
        samples = [edge["node"]["sample"] for edge in loaded.value.json()["data"]["samples"]["edges"]]
        masked = [sample for sample in samples if sample.get("masks")]
        assert len(masked) == 2
        for sample in masked:
            assert all(own["mask"] for own in sample["masks"]["detections"])
            assert not any(own.get("mask") for own in sample["boxes"]["detections"])
        tab.open(samples.index(masked[0]))
        canvas = tab.page.locator("[data-cy=modal] canvas").last
        tab.wait_until(lambda: canvas.evaluate(_TINTED_SHARE) > 0.005)
        tab.page.locator("[data-cy=modal] [data-cy=checkbox-masks]").click()
        tab.wait_until(lambda: canvas.evaluate(_TINTED_SHARE) < 0.002)


@pytest.mark.slow
def test_the_sheet_works_as_a_file_with_the_same_keys_and_saves_its_table(tmp_path):
    classes = ["=1+1", '<b>"x"</b></script>', *(f"part {number}" for number in range(10))]
    write_photos(tmp_path / "media", [f"{number}.png" for number in range(5)])
    run = decided_run(tmp_path, lambda *_: [((10, 10, 60, 60), 0, DOUBTFUL)], classes)
    write_queue(run, 5, tmp_path / "queue.json", sheet=tmp_path / "round")
    with new_page() as page:
        page.goto((tmp_path / "round" / "sheet.html").as_uri())
        for keys in (["a"], ["2"], ["r"], ["u"], ["b"], ["/", *"part 9", "Enter"], ["s"]):
            page.locator("#judging").wait_for()
            page.evaluate("Promise.all([...document.images].map((own) => own.decode()))")
            page.wait_for_timeout(GLANCE_MS)
            for key in keys:
                page.keyboard.press(key)
        page.on("dialog", lambda dialog: dialog.accept())
        page.reload()
        page.get_by_text("4 of 5 judged").wait_for()
        with page.expect_download() as download:
            page.keyboard.press("d")
        download.value.save_as(table := tmp_path / "saved.csv")
    assert ',"=' not in table.read_text()
    taken = take_verdicts(run, table)
    assert [(own.class_id, own.bad_box) for own in taken.verdicts] == [
        (0, False),
        (1, False),
        (None, True),
        (11, False),
    ]


def test_a_bad_box_leaves_the_labels_and_is_never_learnt_as_no_part(tmp_path):
    loose, other = (10, 10, 90, 90), (100, 10, 150, 60)
    write_photos(tmp_path / "media", ["a.png"])
    run = decided_run(tmp_path, lambda *_: [(loose, 0, ACCEPTED), (other, 0, ACCEPTED)])
    answer(run, dict(zip(ids_on(run), ("Bad Box", "gear"), strict=True)))
    verdicts = run.decisions().verdicts
    (known,) = known_frames(run.job(), verdicts)
    assert (accepted_on(run), known.rejected, known.unsettled) == ([(other, 0)], [], [loose])
    assert [own.corners for own in verdicts if verdicts.teaches(own)] == [other]
    assert frame_at(run, 0)[1].boxes["reason"][0] == Reason.BAD_BOX
    draw(run, 0, (20, 20, 70, 70), 0)
    assert frame_at(run, 0)[1].boxes["reason"][0] == Reason.OVERLAPS_REVIEWED


def test_the_report_fits_a_phone(finished_conveyor):
    with new_page() as page:
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto((finished_conveyor / "run" / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert min(own.bounding_box()["height"] for own in page.locator("svg text").all()) >= 11
