"""Procedures, on the rendered assembly with the real models."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import yaml
from browser import FLAGS
from footage import numbered, write_video
from PIL import Image, ImageEnhance, ImageOps
from playwright.sync_api import sync_playwright

import labelfactory as lf
from labelfactory.core.errors import InputError
from labelfactory.core.steps import Step, read_steps, write_steps
from labelfactory.demo.assembly import TASKS, render_assembly
from labelfactory.media.streams import open_stream
from labelfactory.media.ticks import Ticks
from labelfactory.procedure.building import build
from labelfactory.procedure.document import numbered_steps
from labelfactory.procedure.folder import ProcedureFolder
from labelfactory.procedure.following import Follower
from labelfactory.procedure.instructions import render_procedure
from labelfactory.procedure.objects.classifier import Classifier
from labelfactory.procedure.objects.training import train_classifier
from labelfactory.study.studying import study

NAMES = [task.name for task in TASKS]


@pytest.fixture(scope="module")
def assembly(pretrained, tmp_path_factory, cli):
    out = tmp_path_factory.mktemp("demo")
    cli("demo", "--only", "assembly", "--out", out)
    return out / "assembly"


@pytest.fixture(scope="module")
def _from_the_table(assembly):
    build(assembly / "expert.mp4", assembly / "plain", assembly / "expert.csv")
    return assembly / "plain"


@pytest.fixture
def plain(_from_the_table, tmp_path):
    """With the true steps, and no object model."""
    return shutil.copytree(_from_the_table, tmp_path / "plain")


@pytest.fixture(scope="module")
def edited(assembly):
    """A darker copy of the expert's video, with the third step cut out and the fifth at half speed."""
    steps = np.repeat(range(len(TASKS)), [round(5 * task.seconds) for task in TASKS])
    ticks = np.repeat(range(len(steps)), (steps != 2) * (1 + (steps == 4)))
    frames = [ImageEnhance.Brightness(own).enhance(0.7) for own in Ticks(assembly / "expert.mp4", 5).pictures(ticks)]
    return write_video(assembly / "edited.mp4", frames, rate=5), steps[ticks]


def deviations_of(check):
    return {step.number: step.deviations for attempt in check.attempts for step in attempt.steps if step.deviations}


def accuracy(table, truth):
    found = [
        NAMES.index(step.label) for step in read_steps(table) for _ in range(round(5 * (step.end_s - step.start_s)))
    ]
    return np.mean(np.resize(found, len(truth)) == truth)


def test_with_no_table_the_steps_and_their_objects_are_drafted(assembly):
    steps, both = ProcedureFolder(assembly / "procedure").procedure.steps, {"bracket", "gear"}
    expected = [{"bracket"}, both, both | {"wrench"}, both | {"screwdriver"}, both, both | {"cap"}]
    assert [set(step.objects) for step in steps] == expected
    for step, true in zip(steps, read_steps(assembly / "expert.csv"), strict=True):
        assert step.frames == [pytest.approx((true.start_s, true.end_s), abs=0.65)]
        assert true.start_s <= step.picture < true.end_s


def test_a_swap_and_a_missing_tool_are_reported(assembly):
    (attempt,) = json.loads((assembly / "trainee.check.json").read_text())["attempts"]
    assert [step["objects_missing"] for step in attempt["steps"]] == [[], [], ["wrench"], [], [], []]
    assert [step["number"] for step in attempt["steps"] if step["out_of_order"]] == ["4", "5"]
    assert (attempt["start_met"], attempt["stop_met"]) == (True, True)
    assert [step["result"] for step in attempt["steps"]] == ["done"] * 6
    page = (assembly / "trainee.check.html").read_text()
    said = ("3 of 6 steps done as instructed.", "3 was done without the wrench.", "4 and 5 were done out of order.")
    assert all(sentence in page for sentence in said)
    assert page.count("<img") == 6


def test_the_demos_instructions_have_a_title_and_words_for_each_step(assembly):
    page = (assembly / "procedure/instructions.html").read_text()
    assert "<h1>Assembling the gear unit</h1>" in page
    assert all(task.name.capitalize() in page and task.instruction in page for task in TASKS)


def test_the_pages_fit_a_phone(assembly, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    rows = [
        f"{'long_name_' * 6}{at},{2 * n},{2 * n + 1},{'step_' * 9}{n},S{at % 2},P{at % 3}"
        for at in range(6)
        for n in range(3)
    ]
    (tmp_path / "steps.csv").write_text("\n".join(["video,start_s,end_s,label,subject,product", *rows]))
    study(tmp_path / "steps.csv", tmp_path)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS).new_page()
        page.set_viewport_size({"width": 390, "height": 800})
        for path in (
            assembly / "trainee.check.html",
            assembly / "procedure/instructions.html",
            tmp_path / "report.html",
        ):
            page.goto(path.as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") == 390, path.name


def test_further_videos_are_tied_to_the_first_and_follow_its_edits(assembly, edited, tmp_path):
    """The trainee's video has rows in the table, and the edited one, which lacks step 3 and has a slow step 5, none."""
    rows = read_steps(assembly / "expert.csv") + render_assembly(tmp_path / "second.mp4", seed=2)
    write_steps(tmp_path / "both.csv", rows)
    videos = [assembly / "expert.mp4", tmp_path / "second.mp4", edited[0], assembly / "expert.mp4"]
    build(videos, tmp_path / "built", tmp_path / "both.csv")
    folder, seconds = (
        ProcedureFolder(tmp_path / "built"),
        np.reshape([row.end_s - row.start_s for row in rows], (2, -1)),
    )
    assert len(folder.reference.takes) == 3
    usual = [step.usual_s for step in numbered_steps(folder.procedure.steps)]
    assert usual[2] == pytest.approx(seconds[:, 2].mean(), abs=0.2)
    assert usual[4] == pytest.approx(seconds[:, 4].max(), abs=0.2)
    (tmp_path / "built/procedure.yaml").write_text("steps: [{name: a, frames: 0 to 6.4}, {name: b, frames: 6.4 to 20}]")
    check = Follower(tmp_path / "built", tmp_path / "found.csv").follow(tmp_path / "second.mp4")
    assert check.attempts[0].steps[0].seconds == pytest.approx(seconds[1, :2].sum(), abs=0.5)
    assert not deviations_of(check)


def test_a_further_video_of_something_else_or_with_an_unknown_step_is_refused(assembly, tmp_path):
    videos = [assembly / "expert.mp4", write_video(tmp_path / "other.mp4", [*map(numbered, range(15))], rate=5)]
    with pytest.raises(InputError, match=r"other\.mp4 does not show the first video's job"):
        build(videos, tmp_path / "built", assembly / "expert.csv")
    write_steps(tmp_path / "both.csv", [*read_steps(assembly / "expert.csv"), Step("other", 0, 1, "fit the gaer")])
    with pytest.raises(InputError, match=r"row 8.*Did you mean 'fit the gear'"):
        build(videos, tmp_path / "built", tmp_path / "both.csv")


def test_a_cut_step_and_a_slow_one_are_named_and_study_reads_the_table(plain, edited, tmp_path):
    check = Follower(plain, tmp_path / "found.csv").follow(edited[0])
    assert deviations_of(check) == {"3": ["missed"], "5": ["slow"]}
    assert accuracy(tmp_path / "found.csv", edited[1]) >= 0.95
    assert study(tmp_path / "found.csv", tmp_path / "study").order == NAMES[:2] + NAMES[3:]


def test_a_step_that_is_not_sure_has_no_time_in_a_study(assembly, plain, tmp_path, monkeypatch):
    monkeypatch.setattr("labelfactory.procedure.alignment.is_evident", lambda _, labels: labels != 1)
    check = Follower(plain, tmp_path / "found.csv").follow(assembly / "expert.mp4")
    assert deviations_of(check) == {"2": ["not sure"]}
    assert list(study(tmp_path / "found.csv", tmp_path / "study").overall.steps) == NAMES[:1] + NAMES[2:]


def test_live_following_gives_the_next_instruction_before_it_sees_later_frames(plain, edited, tmp_path):
    told, alerts = [], []
    follower = Follower(plain, tmp_path / "found.csv")
    check = follower.follow_live(open_stream(str(edited[0]))[1], "camera", told.append, alert=alerts.append)
    assert [(own.fault, own.step.number) for own in alerts] == [("skipped", "3")]
    assert [own.current.number for own in told if own.current] == list("12456")
    assert (told[0].current.label, told[0].upcoming.label, told[-1].upcoming) == (*NAMES[:2], None)
    assert deviations_of(check)["3"] == ["missed"]
    shorter = []
    follower.follow_live((own for own in open_stream(str(edited[0]))[1] if own[1] < 8), "camera", shorter.append)
    assert shorter == [change for change in told if change.time_s < 8]


def test_a_long_wait_before_the_work_is_no_step_and_a_corrected_table_is_kept(assembly, plain, tmp_path):
    frames = list(Ticks(assembly / "expert.mp4", 5).pictures([60] * 60 + list(range(32))))
    follower, table = Follower(plain, tmp_path / "found.csv"), tmp_path / "found.csv"
    for _ in range(2):
        follower.follow(write_video(tmp_path / "late.mp4", frames, rate=5))
    assert [(step.label, round(step.start_s)) for step in read_steps(table)] == [(NAMES[0], 12), (NAMES[1], 15)]
    table.write_text(table.read_text().replace("gear", "wheel"))
    with pytest.raises(InputError, match="may hold someone's corrections"):
        follower.follow(tmp_path / "late.mp4")


def test_other_footage_and_a_still_picture_are_no_match(assembly, plain, tmp_path):
    still = next(Ticks(assembly / "expert.mp4", 1).pictures([8]))
    for name, frames in {"other": [numbered(at) for at in range(15)], "still": [still] * 15}.items():
        check = Follower(plain, tmp_path / "found.csv").follow(write_video(tmp_path / f"{name}.mp4", frames, rate=5))
        assert check.notes[0].startswith("No match")
        assert len((tmp_path / "found.csv").read_text().splitlines()) == 1


def test_edits_reach_the_instructions_as_text_and_survive_a_rebuild(assembly, plain, edited, tmp_path):
    mine = """Title: Gear unit
steps:
  - name: Put on gloves
  - name: Parts
    text: "<script>x</script> [a](b)"
    objects: torque key
    steps:
      - {name: bracket, frames: "0:00 - 0:03.2"}
      - {name: gear, frames: [3.2 to 5, 5 to 6.4], seconds: 1m}
"""
    (plain / "procedure.yaml").write_text(mine)
    (plain / "instructions.md").write_text("mine too")
    built = build(assembly / "expert.mp4", plain, assembly / "expert.csv")
    assert [(plain / name).read_text() for name in ("procedure.yaml", "instructions.md")] == [mine, "mine too"]
    page, markdown = built.instructions.page.read_text(), built.instructions.markdown.read_text()
    assert (built.draft.name, "2.2. Gear" in page, "<script>" in page) == ("procedure.new.yaml", True, False)
    assert r"\<script\>x\</script\> \[a\](b)" in markdown
    assert all(source.startswith("data:") for source in re.findall('src="(.{5})', page))
    pictures = [Image.open(plain / name) for name in re.findall(r"\((pictures/.+)\)", markdown)]
    assert [getattr(own, "n_frames", 1) > 1 for own in pictures] == [False, True] * 2
    assert render_procedure(plain) == built.instructions
    check = Follower(plain, tmp_path / "found.csv").follow(assembly / "expert.mp4")
    assert (check.unchecked_steps, check.unchecked_objects) == (["Put on gloves"], ["torque key"])
    assert read_steps(tmp_path / "found.csv")[0].label == "Parts / bracket"
    with pytest.raises(InputError, match="another video's"):
        build(edited[0], plain)


def test_printing_gives_a_page_a_step(plain, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    options = [f"--user-data-dir={tmp_path / 'profile'}", f"--print-to-pdf={tmp_path / 'a.pdf'}", "--headless"]
    subprocess.run(["chromium", *FLAGS, *options, plain / "instructions.html"], check=True, capture_output=True)
    assert len(re.findall(rb"/Type /Page\b", (tmp_path / "a.pdf").read_bytes())) == 1 + len(TASKS)


def test_each_step_gets_the_library_picture_that_is_most_like_it(assembly, plain, tmp_path):
    (tmp_path / "library").mkdir()
    for step, number in zip(read_steps(assembly / "trainee.csv"), "123546", strict=True):
        (picture,) = Ticks(assembly / "trainee.mp4", 1).pictures([int(step.start_s + 2)])
        ImageOps.grayscale(picture).save(tmp_path / "library" / f"{number}.png")
    procedure = build(
        assembly / "expert.mp4", plain, assembly / "expert.csv", library=tmp_path / "library"
    ).instructions.procedure
    # The trainee has no wrench, so only the other steps have a similar picture there.
    assert [procedure.steps[at].illustration.split("/")[1][0] for at in (0, 3, 5)] == ["1", "4", "6"]


def test_a_classifier_learns_from_a_runs_accepted_crops(finished_conveyor, assembly, tmp_path):
    card = train_classifier(finished_conveyor / "run", tmp_path)
    assert (card.classes, set(card.accuracy)) == (["bracket", "gear"], {"svm", "softmax"})
    crops = [Image.open(assembly / "templates" / name / "01.jpg") for name in ("gear", "bracket")]
    for head in card.accuracy:
        assert Classifier(tmp_path, head=head).classify(crops)[0].tolist() == [1, 0]


def test_a_folder_of_the_users_own_videos_is_not_built_into(tmp_path):
    video = write_video(tmp_path / "expert" / "video-1.mp4", [*map(numbered, range(20))])
    with pytest.raises(InputError, match="not part of a procedure"):
        build(video, tmp_path)
    assert list(video.parent.iterdir()) == [video]


def test_steps_that_are_merged_in_the_draft_are_not_called_slow(assembly, plain, tmp_path):
    drafted = yaml.safe_load((plain / "procedure.yaml").read_text())
    first, second = drafted["steps"][0], drafted["steps"].pop(1)
    first["frames"] = [first["frames"], second["frames"]]
    (plain / "procedure.yaml").write_text(yaml.safe_dump(drafted))
    follower = Follower(plain, tmp_path / "found.csv")
    assert not deviations_of(follower.follow(assembly / "expert.mp4"))
    assert follower.steps[0].usual_s == pytest.approx(TASKS[0].seconds + TASKS[1].seconds, abs=0.2)


def test_paths_may_be_strings_and_a_stream_plain_tuples(assembly, tmp_path, monkeypatch):
    monkeypatch.chdir(assembly)
    built = lf.build_procedure("expert.mp4", str(tmp_path / "built"), "expert.csv")
    assert [step.name for step in built.instructions.procedure.steps] == NAMES
    follower = lf.Follower(str(tmp_path / "built"), str(tmp_path / "found.csv"))
    assert follower.follow("expert.mp4").attempts[0].summary == "6 of 6 steps done as instructed."
    told, frames = [], Ticks(assembly / "expert.mp4", 5).pictures(range(12))
    follower.follow_live(((at, at / 5, np.asarray(own)) for at, own in enumerate(frames)), "camera", told.append)
    assert told[0].current.label == NAMES[0]


def test_a_folder_gets_one_table_and_one_check_with_each_videos_names(assembly, plain, edited, tmp_path, cli):
    (videos := tmp_path / "videos").mkdir()
    for path in (assembly / "expert.mp4", edited[0]):
        shutil.copy(path, videos)
    (videos / "empty.mp4").touch()
    (tmp_path / "names.csv").write_text("video,subject\nedited,trainee\n")
    options = ["--names", tmp_path / "names.csv", "--product", "gear unit", "--out", tmp_path / "found.csv"]
    assert "empty.mp4" in cli("procedure", "follow", plain, videos, *options, code=3).stdout
    named = {(step.video, step.subject, step.product) for step in read_steps(tmp_path / "found.csv")}
    assert named == {("edited.mp4", "trainee", "gear unit"), ("expert.mp4", "", "gear unit")}
    attempts = json.loads((tmp_path / "found.check.json").read_text())["attempts"]
    assert [(own["video"], own["steps"][2]["result"]) for own in attempts] == [
        ("edited.mp4", "missed"),
        ("expert.mp4", "done"),
    ]


def test_the_cycles_after_the_marked_one_are_not_taken_for_pauses(assembly, tmp_path):
    ticks = Ticks(assembly / "expert.mp4", 5)
    video = write_video(tmp_path / "expert.mp4", list(ticks.pictures(range(ticks.count))) * 2, rate=5)
    build(video, tmp_path / "built", assembly / "expert.csv")
    check = Follower(tmp_path / "built", tmp_path / "found.csv").follow(video)
    assert (len(check.attempts), deviations_of(check)) == (2, {})
