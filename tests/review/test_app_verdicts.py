"""A verdict goes to the boxes that the person saw, and to no others. One App and one browser serve all of these."""

import shutil

import pytest
from browser import GLANCE_MS, LAPTOP, Tab, new_page, running, status_of
from editing import EditorPage
from places import unpack
from results import boxes_of

from labelfactory.review.recording import shown_boxes
from labelfactory.run.folder import Run
from labelfactory.run.outcomes import Reason

QUEUE_SIZE = 60


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Ten frames of conveyor with no verdicts. A stored run needs no model."""
    folder = tmp_path_factory.mktemp("app")
    unpack("run-format-3.tar.xz", folder)
    shutil.rmtree(folder / "run" / "review")
    return Run.open(folder / "run")


@pytest.fixture(scope="module")
def app(run):
    with running(run.folder.parent / "log", "review", "open", run.folder, "--size", QUEUE_SIZE) as command:
        yield command


@pytest.fixture(scope="module")
def page(app):
    with new_page() as own:
        yield own


@pytest.fixture
def tab(app, page):
    """Afterwards, everything that the test did is undone."""
    page.set_viewport_size(LAPTOP)
    yield (own := Tab(page, app.address))
    for action in ask(own, "history"):
        if not action["isUndone"]:
            tell(own, "undo", action=action["number"])


def ask(tab, path):
    return tab.page.request.get(f"{tab.page.url.split('/datasets')[0]}/labelfactory/{path}").json()


def tell(tab, path, **content):
    """Do what the review screen of another tab would."""
    address = f"{tab.page.url.split('/datasets')[0]}/labelfactory/{path}"
    answer = tab.page.request.post(address, data={"round": ask(tab, "state")["round"], **content}, timeout=0)
    assert answer.ok, answer.text()


def counting(run):
    return [verdict for batch in run.log.read().values() for verdict in batch.verdicts]


def queued(tab, name="queue"):
    return [item["id"] for item in ask(tab, "state")["queues"][name]]


def reasons_of(run):
    return {
        box.box_id: Reason(reason)
        for source, frame in run.decisions().frames()
        for box, reason in zip(shown_boxes(source, frame), frame.boxes["reason"], strict=True)
    }


def skip_to_a_long_track(tab, run):
    """Return its box ids in time order, with one of them on the screen."""
    tracks = {box["box_id"]: box["track_id"] for box in boxes_of(run.folder)["annotations"]}
    tab.keys("m")
    while len(track := [key for key, own in tracks.items() if own == tracks[tab.crop_id()]]) < 5:
        tab.keys("s")
    return track


def test_the_app_answers_only_those_who_have_its_token(app, tab):
    paths = ("/", "/?token=guess", "/fiftyone", "/labelfactory/state", "/labelfactory/screen", "/media", "/graphql")
    assert {status_of(app.origin + path) for path in paths} == {403}
    assert status_of(app.address) == tab.page.request.get(f"{app.origin}/fiftyone").status == 200
    assert "token" not in tab.page.url


def test_a_box_that_was_clicked_earlier_gets_no_verdict_that_is_meant_for_the_selected_crops(tab, run):
    tab.show("audit-sample")
    sample = queued(tab, "audit")
    tab.open(0)
    selected = tab.page.locator("[data-cy=modal] [data-cy=action-manage-selected]")
    tab.wait_until(
        lambda: tab.click_middle_of_frame() or tab.page.wait_for_timeout(1500) or "1" in selected.all_inner_texts()
    )
    tab.close_frame()
    tab.select(2)
    tab.press("Reject")
    tab.sees("Rejected 1.")
    assert [own.box_id for own in counting(run)] == [sample[2]]


@pytest.mark.parametrize("by_tag", [False, True])
def test_a_verdict_on_a_whole_view_leaves_the_crops_that_were_never_scrolled_into_sight(tab, run, by_tag):
    tab.page.set_viewport_size(LAPTOP | {"height": 400})
    tab.show("review-these-first")
    queue = queued(tab)
    tab.page.wait_for_timeout(2000)
    if by_tag:
        tab.page.locator("[data-cy=action-tag-sample-labels]").click()
        tab.page.locator("[data-cy$=tag-input]").fill("accept")
        tab.page.keyboard.press("Enter")
    else:
        tab.press("Confirm rest")
    tab.press("Apply" if by_tag else "Confirm")
    tab.wait_until(lambda: counting(run))
    judged = {own.box_id for own in counting(run)}
    assert judged <= set(queue[: len(queue) - 5])


def test_a_crop_is_not_accepted_as_a_class_that_another_tab_gave_it(tab, run):
    tab.show("audit-sample")
    first = ask(tab, "state")["queues"]["audit"][0]
    tab.open(0)
    tell(tab, "judge", id=first["id"], kind="accept", classId=1 - first["classId"])
    tab.press("Accept")
    tab.sees("Nothing was saved")


def test_a_tab_from_before_another_one_learnt_saves_nothing(tab, run):
    tab.crop_id()
    tell(tab, "learn")
    tab.keys("r")
    tab.screen_says("Not saved: the run has learnt in another tab")
    tab.show("class-1-gear")
    tell(tab, "learn")
    tab.select(0)
    with tab.new_grid():
        tab.press("Reject")
        tab.sees("Nothing was saved, since the run has learnt in another tab")
    assert not counting(run)


def test_confirm_rest_in_a_tab_from_before_another_one_learnt_saves_nothing(tab, run):
    tab.show("class-1-gear")
    tell(tab, "learn")
    tab.press("Confirm rest")
    with tab.new_grid():
        tab.page.get_by_role("button", name="Confirm", exact=True).or_(tab.page.get_by_text("Show them")).click()
    assert not counting(run)


def test_opening_a_crop_from_before_another_tab_learnt_loads_the_new_ones(tab, run):
    tab.show("class-1-gear")
    tell(tab, "learn")
    tab.click(3)
    tab.sees("Here are the new ones")
    tab.open(3)
    tab.press("Reject")
    tab.sees("Rejected 1.")


def test_a_bad_box_stays_out_after_learning_until_it_is_redrawn(tab, run):
    bad = next(key for key in queued(tab, "audit") if key.split("-")[1] == "0")
    tell(tab, "judge", id=bad, kind="bad box")
    tab.keys("l")
    tab.screen_says("Accepted boxes went from")
    tab.show("doubtful-boxes")
    tab.page.wait_for_timeout(2000)
    tab.press("Confirm rest")
    tab.sees("Bad boxes stay out until they are redrawn: 1.")
    tab.page.get_by_role("button", name="Confirm", exact=True).or_(tab.page.get_by_text("Close", exact=True)).click()
    tab.page.wait_for_timeout(2000)
    assert reasons_of(run)[bad] == Reason.BAD_BOX
    tab.show("frames")
    tab.open(0)
    tab.press("Edit")
    (editor := EditorPage.in_app(tab)).press("Enter")
    editor.says("marked as a bad box")
    assert reasons_of(run)[bad] == Reason.BAD_BOX
    assert not run.decisions().verdicts.complete


def test_a_crop_is_corrected_on_its_frame_and_the_queue_goes_on_without_it(tab, run):
    tab.keys("ma")
    asked, left = tab.crop_id(), len(queued(tab, "audit")) - 2
    tab.keys("e")
    (editor := EditorPage.in_app(tab, "Review")).press("ArrowDown")
    editor.saved()
    assert (counting(run)[-1].box_id, counting(run)[-1].is_placed) == (asked, True)
    editor.press("Escape", "Escape")
    tab.screen_says(f"Audit sample: {left} left")
    assert tab.crop_id() != asked
    tab.keys("r")
    tab.wait_until(lambda: len(counting(run)) == 3)


def test_a_crop_is_not_judged_once_the_editor_has_changed_its_frame(tab, run):
    asked, editor = tab.crop_id(), tab.page.context.new_page()
    editor.goto(f"{tab.page.url.split('/datasets')[0]}/labelfactory/editing?id={asked}")
    EditorPage(editor).ready().press("Enter")
    tab.wait_until(lambda: counting(run))
    editor.close()
    before = counting(run)
    tab.keys("r")
    tab.screen_says("the frame has been edited")
    assert counting(run) == before


def test_delete_rejects_an_open_crop(tab, run):
    tab.show("class-1-gear")
    tab.open(0)
    tab.page.wait_for_timeout(GLANCE_MS)
    tab.page.keyboard.press("Delete")
    tab.sees("Rejected 1.")
    assert [own.class_id for own in run.decisions().verdicts] == [None]


def test_the_screen_fits_a_small_window_keeps_its_queue_and_says_what_it_undoes(tab, run):
    tab.page.set_viewport_size({"width": 1024, "height": 600})
    tab.keys("m")
    asked = tab.crop_id()
    tab.page.reload()
    assert tab.crop_id() == asked
    parts = [own.bounding_box() for own in tab.screen.locator("header, #crop, #classes, #said, footer").all()]
    assert max(own["y"] + own["height"] for own in parts) <= 600
    assert max(own["y"] + own["height"] for own in parts[1:3]) <= parts[3]["y"]
    tell(tab, "judge", id=asked, kind="reject")
    tab.keys("ru")
    tab.screen_says("nothing to undo")
    tab.keys("h")
    tab.screen_says(f"{ask(tab, 'history')[0]['place']}. By")
    assert ask(tab, "history")[0]["place"].split(", ")[0] in ("gear", "bracket")
    assert tab.screen.locator("#actions img").first.evaluate("(own) => own.decode().then(() => own.naturalWidth)")
    tab.show("class-1-gear")
    tab.page.get_by_text("Accept", exact=True).wait_for()
    tab.press("Editor")  # No button lies over the tab.
    assert EditorPage.in_app(tab).root.locator("#view").bounding_box()["width"] > 700


def test_a_class_is_found_by_its_name_in_the_app(tab, run):
    def with_more_classes(route):
        state = (answer := route.fetch()).json()
        state["classes"] += [{"id": 9 + at, "name": f"part {at}", "templates": []} for at in range(10)]
        route.fulfill(response=answer, json=state)

    tab.page.route("**/labelfactory/state", with_more_classes, times=1)
    tab.page.reload()
    tab.keys("/")
    tab.page.keyboard.type("gea\n")
    tab.wait_until(lambda: counting(run))
    assert [own.class_id for own in counting(run)] == [1]


def test_frames_are_in_the_order_of_their_times(tab, run):
    with tab.page.expect_response(lambda own: "paginateSamples" in (own.request.post_data or "")) as loaded:
        tab.show("frames")
    times = [edge["node"]["sample"]["time_s"] for edge in loaded.value.json()["data"]["samples"]["edges"]]
    assert (times, len(times)) == (sorted(times), 10)


@pytest.mark.parametrize(
    ("said", "has_learnt", "reason"), [("reject", False, Reason.REVIEWER_REJECTED), ("bad box", True, Reason.BAD_BOX)]
)
def test_a_verdict_on_one_box_is_shown_on_its_track_and_outlasts_the_tracks(tab, run, said, has_learnt, reason):
    track = skip_to_a_long_track(tab, run)
    judged = next(key for key in track if key != tab.crop_id())
    tell(tab, "judge", id=judged, kind=said)
    if has_learnt:
        tab.keys("l")
        tab.screen_says("Accepted boxes went from")
        tab.keys("m")
        while tab.crop_id() not in track:
            tab.keys("s")
    tab.keys("t")
    tab.screen_says("Are these all")
    shown = tab.screen.locator("#stretches button").all_inner_texts()
    tab.keys("a")
    tab.screen_says("along the track")
    reasons = reasons_of(run)
    assert [reasons[key] for key in track] == [reason if key == judged else Reason.REVIEWER_ACCEPTED for key in track]
    assert [said in text for text in shown] == [key == judged for key in track]


def test_crops_that_are_left_out_of_a_track_are_doubtful_and_lead_the_next_queue(tab, run):
    track = skip_to_a_long_track(tab, run)
    tab.keys("t")
    for position in (1, 3):
        tab.screen.locator("#stretches button").nth(position).click()
    tab.screen_says(f"{len(track) - 2} of the track's {len(track)} boxes")
    assert not counting(run)
    tab.keys("r")
    tab.screen_says("along the track")
    assert {(own.box_id, own.purpose) for own in counting(run)} == {
        (key, "audit") for key in [track[0], track[2], *track[4:]]
    }
    tab.keys("l")
    tab.screen_says("Accepted boxes went from")
    assert set(queued(tab)[:2]) == {track[1], track[3]}
    assert {reasons_of(run)[key].state.name for key in (track[1], track[3])} == {"DOUBTFUL"}
    asked = tab.crop_id()
    tab.keys("a")
    tab.wait_until(lambda: reasons_of(run)[asked] == Reason.REVIEWER_ACCEPTED)


def test_a_track_verdict_that_another_command_undoes_and_redoes_is_not_logged_again(tab, run, cli):
    before, track = boxes_of(run.folder)["annotations"], skip_to_a_long_track(tab, run)
    tab.keys("tr")
    tab.screen_says("along the track")
    assert f"rejected {len(track)} boxes along a track" in cli("review", "undo", run.folder).stdout
    assert not ask(tab, "state")["verdicts"]
    assert (counting(run), boxes_of(run.folder)["annotations"]) == ([], before)
    cli("review", "redo", run.folder)
    assert set(ask(tab, "state")["verdicts"]) == set(track)
    tell(tab, "learn")
    assert [own.box_id for own in counting(run)] == track


def test_a_double_click_or_a_key_that_bounces_judges_one_crop(tab, run):
    tab.keys("q")
    tab.page.wait_for_timeout(1000)
    seen = [tab.crop_id()]
    tab.screen.get_by_role("button", name="Reject").dblclick(delay=GLANCE_MS)
    seen.append(tab.crop_id())
    tab.keys("q")
    tab.page.wait_for_timeout(GLANCE_MS)
    tab.screen.locator("body").evaluate(
        "() => [1, 2].map(() => dispatchEvent(new KeyboardEvent('keydown', {key: 'r'})))"
    )
    tab.keys("h")
    tab.screen_says("Past actions")
    assert [own.box_id for own in counting(run)] == seen == queued(tab)[:2]


def test_only_the_crops_that_a_filter_shows_are_judged(tab, run):
    tab.show("audit-sample")
    classes = [item["classId"] for item in ask(tab, "state")["queues"]["audit"]]
    for class_id in (0, 1):
        tab.select(classes.index(class_id))
    tab.page.locator("[data-cy=sidebar-field-arrow-enabled-boxes]").click()
    tab.page.locator("[data-cy=checkbox-gear]").click()
    tab.sees(f"{classes.count(1)} of {len(classes)} patches")
    tab.press("Reject")
    tab.sees("Rejected 1. A filter hides 1 more")
    tab.sees(f"{classes.count(1) - 1} of {len(classes) - 1} patches")
    assert not tab.page.locator("[data-cy=action-manage-selected]").count()
    tab.press("Confirm rest")
    tab.press("Confirm")
    tab.sees(f"Confirmed {classes.count(1) - 1}")
    assert [own.machine_class_id for own in counting(run)] == [1] * classes.count(1)
