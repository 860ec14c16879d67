"""Starting from labelled frames, and what the dense source learns from them and from review."""

import json
import shutil

import numpy as np
import pytest
from cracked import CLASSES, LABELED, PHOTOS, render_cracked_gears, start_from_labels
from PIL import Image
from results import boxes_of, dataset_files, found_on
from reviewing import answer, complete, draw, place_of, queue_of

from labelfactory.core.boxes import Boxes
from labelfactory.core.errors import InputError
from labelfactory.core.geometry import iou
from labelfactory.core.stored import write_stored
from labelfactory.formats import coco
from labelfactory.labeling.sources.dense import training, trying
from labelfactory.labeling.templates.picked import PickedBox, PickedFrame, PickedFrames
from labelfactory.media.sampling import Sampling
from labelfactory.models.store import locate, revision
from labelfactory.pipeline.evaluate import evaluate
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.forecast import forecast
from labelfactory.pipeline.learning import learn
from labelfactory.pipeline.review import undo
from labelfactory.pipeline.summary import summarise
from labelfactory.pipeline.worker import Worker
from labelfactory.quality.evaluation import score_against
from labelfactory.review.recording import record
from labelfactory.run.fit import FIT_NAME, Fit
from labelfactory.run.folder import Run
from labelfactory.run.shards import Share
from labelfactory.run.verdicts.log import FrameMark

pytestmark = pytest.mark.slow


@pytest.fixture
def work(finished_cracked, tmp_path):
    start_from_labels(folder := shutil.copytree(finished_cracked, tmp_path / "work"))
    return folder


def edit_labels(folder, change):
    change(labels := json.loads((folder / "start.json").read_text()))
    (folder / "start.json").write_text(json.dumps(labels))


def scores_of(folder):
    return score_against(Run.open(folder / "run").decisions(), folder / "truth.json")


def test_nested_parts_are_both_found_and_unknown_things_are_left_alone(finished_cracked):
    scores = scores_of(finished_cracked)
    assert min(scores.by_class[name].recall for name in CLASSES) >= 0.9
    assert scores.overall.precision >= 0.95


def test_the_labelled_frames_are_exported_as_drawn_and_count_as_peoples_work(finished_cracked):
    labels, boxes = json.loads((finished_cracked / "start.json").read_text()), boxes_of(finished_cracked / "run")
    drawn = [box["bbox"] for box in labels["annotations"] if box["image_id"] == 0]
    exported = [
        [left, top, right - left, bottom - top]
        for _, (left, top, right, bottom) in found_on(finished_cracked / "run", "0.png")
    ]
    assert sorted(exported) == sorted(drawn)
    assert sum(box.get("reviewed", False) for box in boxes["annotations"]) == len(labels["annotations"])


def test_every_output_leads_with_the_scenes_and_the_grades(finished_cracked, cli):
    assert json.loads(cli("status", finished_cracked / "run", "--json").stdout)["grades"] == dict.fromkeys(
        CLASSES, "good"
    )
    scenes, classes, *_ = cli("status", finished_cracked / "run").stdout.split("\n\n")
    assert (scenes.split()[:2], classes.split()[:3]) == (["scene", "frames"], ["class", "grade", "why"])
    for page in ("report.html", "dataset/DATASET_CARD.md"):
        text = (finished_cracked / "run" / page).read_text()
        assert text.index("held-out part") < text.lower().index("precision")


def test_the_proposer_is_skipped_where_it_adds_nothing(work, processed):
    Image.open(work / "media" / "9.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(work / "media" / "new.png")
    assert not start_from_labels(work).prompts
    assert processed == [("new.png", 0)]
    assert len(found_on(work / "run", "new.png")) == 6


def test_labelled_frames_need_one_model_and_show_labels_before_the_full_fit(finished_cracked, tmp_path, monkeypatch):
    shutil.copytree(finished_cracked, tmp_path, ignore=shutil.ignore_patterns("run"), dirs_exist_ok=True)
    pages, fit = [], trying.fit_and_try
    monkeypatch.setattr(
        trying, "fit_and_try", lambda *own: pages.append((tmp_path / "run/report.html").read_text()) or fit(*own)
    )
    run = Run.open(start_from_labels(tmp_path).run)
    assert list(run.job().revisions) == [run.job().recipe.dense.model]
    assert (pages[0].count("<figure>"), "quick fit" in pages[0]) == (PHOTOS - LABELED, True)
    assert "quick fit" not in run.report.read_text()
    assert boxes_of(run.folder) == boxes_of(finished_cracked / "run")


def test_a_refit_goes_on_from_the_last_heads_unless_they_learnt_what_no_longer_holds(work, monkeypatch):
    run, from_scratch, fit_head = Run.open(work / "run"), [], training.fit_head

    def spy(windows, targets, rows, steps, device, start=None, seed=0):
        from_scratch.append(start is None)
        return fit_head(windows, targets, rows, steps, device, start, seed)

    def folds():
        return {tuple(own[:3]) for own in Fit.load(run.evidence_folder(run.job(), "dense") / FIT_NAME).taught}

    monkeypatch.setattr(training, "fit_head", spy)
    before = folds()
    complete(run, LABELED)
    learn(run)
    assert (from_scratch, before < folds()) == ([False] * 5, True)
    assert scores_of(work).overall.f1 >= 0.95
    freeze(run, [0])
    learn(run)
    assert from_scratch[5:8] == [True] * 3


def test_the_same_labels_again_change_nothing_and_need_no_model(work, no_models):
    before, log = dataset_files(work / "run"), list(Run.open(work / "run").log.read())
    no_models()
    start_from_labels(work)
    assert dataset_files(work / "run") == before
    assert list(Run.open(work / "run").log.read()) == log


def test_corrections_alone_do_not_refit_a_dense_source_that_works_alone(work):
    run = Run.open(work / "run")
    fit, unreviewed = (
        run.job().choice.fits,
        [box for box in boxes_of(run.folder)["annotations"] if not box.get("reviewed")],
    )
    answer(run, {box["box_id"]: "reject" for box in unreviewed if box["category_id"] == 1 and box["image_id"] % 2})
    assert learn(run).lost
    assert run.decisions().job.choice.fits == fit


def test_a_corrected_label_replaces_the_earlier_one(work):
    def widen(labels):
        labels["annotations"][1]["bbox"][2] += 3

    before = sorted(found_on(work / "run", "0.png"))
    edit_labels(work, widen)
    start_from_labels(work)
    after = sorted(found_on(work / "run", "0.png"))
    assert len(after) == len(before)
    assert len(set(after) - set(before)) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda labels: [image.update(file_name=f"other-{image['id']}.png") for image in labels["images"]],
            "No picture of .* is among the media",
        ),
        (lambda labels: labels["images"][0].update(width=224, height=336), "upright it is 336 x 224"),
    ],
)
def test_labels_that_do_not_fit_the_media_are_refused_and_lose_nothing(work, change, message):
    before = boxes_of(work / "run")
    edit_labels(work, change)
    with pytest.raises(InputError, match=message):
        start_from_labels(work)
    assert boxes_of(work / "run") == before


def test_expand_needs_templates_or_labels(finished_cracked, tmp_path, cli):
    assert (
        "Say what to find, with --templates, --labels"
        in cli("expand", finished_cracked / "media", "--out", tmp_path / "run", code=2).stderr
    )


def test_a_class_that_cannot_be_learnt_fails_and_stays_out_of_the_dataset(work, cli):
    def add_boxes_on_nothing(labels):
        random = np.random.default_rng(0)
        labels["categories"].append({"id": 3, "name": "scratch"})
        for number in range(3 * LABELED):
            left, top = random.integers(0, 190, 2).tolist()
            labels["annotations"].append(
                coco.annotation(1000 + number, number % LABELED, 2, (left, top, left + 30, top + 30))
            )

    edit_labels(work, add_boxes_on_nothing)
    done = cli("expand", work / "media", "--labels", work / "start.json", "--out", work / "run", code=4)
    assert "For scratch:" in done.stdout
    assert summarise(work / "run").grades == {"crack": "good", "gear": "good", "scratch": "failed"}
    scratches = [box for box in boxes_of(work / "run")["annotations"] if box["category_id"] == 3]
    assert [box.get("reviewed", False) for box in scratches] == [True] * 3 * LABELED


def cut_templates(folder):
    labels = json.loads((folder / "start.json").read_text())
    for box in labels["annotations"]:
        left, top, width, height = map(round, box["bbox"])
        (path := folder / "templates" / CLASSES[box["category_id"] - 1] / f"{box['id']}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.open(folder / "media" / f"{box['image_id']}.png").crop((left, top, left + width, top + height)).save(path)


def test_crops_alone_are_found_in_the_footage_and_teach_nested_classes(tmp_path):
    render_cracked_gears(tmp_path)
    cut_templates(tmp_path)
    expand(tmp_path / "media", tmp_path / "templates", tmp_path / "run")
    assert len(Run.open(tmp_path / "run").job().origins) >= 5 * LABELED
    assert min(score.f1 for score in scores_of(tmp_path).by_class.values()) >= 0.85


def test_parts_that_a_reviewer_draws_turn_up_on_other_frames(tmp_path):
    render_cracked_gears(tmp_path)
    # These templates are in none of the run's frames, so the proposer works alone.
    render_cracked_gears(tmp_path / "other", seed=1)
    cut_templates(tmp_path / "other")
    run = Run.open(expand(tmp_path / "media", tmp_path / "other" / "templates", tmp_path / "run").run)
    assert min(score.recall for score in scores_of(tmp_path).by_class.values()) < 0.5

    labels = json.loads((tmp_path / "start.json").read_text())
    found = [found_on(run.folder, f"{number}.png") for number in range(LABELED)]
    for box in labels["annotations"]:
        left, top, width, height = box["bbox"]
        corners, name = (left, top, left + width, top + height), CLASSES[box["category_id"] - 1]
        shown = Boxes([own for other, own in found[box["image_id"]] if other == name])
        if iou(np.array([corners]), shown.xyxy).max(initial=0) < 0.5:
            draw(run, box["image_id"], corners, box["category_id"] - 1)
    for position in range(LABELED):
        complete(run, position)
    assert learn(run).gained > 10
    assert min(score.recall for score in scores_of(tmp_path).by_class.values()) >= 0.85


def test_frames_from_templates_pick_are_used_with_no_option_even_without_their_source(work):
    cut_templates(work)
    labels, frames = json.loads((work / "start.json").read_text()), []
    for source in Run.open(work / "run").job().sources[:LABELED]:
        boxes = [
            PickedBox(
                name=CLASSES[box["category_id"] - 1], corners=(x, y, x + width, y + height), crop=f"{box['id']}.png"
            )
            for box in labels["annotations"]
            for x, y, width, height in [box["bbox"]]
            if f"{box['image_id']}.png" == source.name
        ]
        frames.append(PickedFrame(digest=source.digest, index=0, boxes=boxes, complete_for=list(CLASSES)))
        (work / "templates" / "_frames").mkdir(exist_ok=True)
        Image.open(work / "media" / source.name).save(
            work / "templates" / "_frames" / frames[-1].picture_name, quality=95
        )
    write_stored(work / "templates" / "_frames" / "frames.json", PickedFrames(frames=frames))
    (work / "media" / "0.png").unlink()
    (work / "templates" / "crack").rename(work / "templates" / "fracture")
    summary = expand(work / "media", work / "templates", work / "picked")
    assert summary.grades == {"fracture": "good", "gear": "good"}
    assert len(Run.open(summary.run).decisions().verdicts.complete) == LABELED
    job = Run.open(summary.run).job()
    assert [own.examples for own in job.choice.by_class[1].counts.values()] == [3 * LABELED]
    assert len(job.origins) == 6 * LABELED
    assert sorted(name for name, _ in found_on(summary.run, "9.png")) == ["fracture"] * 3 + ["gear"] * 3


def test_labelled_frames_of_a_video_start_a_job_whose_boxes_are_carried_and_tracked(finished_conveyor, tmp_path):
    labels, numbers = json.loads((finished_conveyor / "truth.json").read_text()), (3, 22, 41, 58)
    labels["images"] = [labels["images"][number] for number in numbers]
    labels["annotations"] = [box for box in labels["annotations"] if box["image_id"] in numbers]
    (tmp_path / "start.json").write_text(json.dumps(labels))
    job = {
        "media": finished_conveyor / "media",
        "labels": tmp_path / "start.json",
        "out": tmp_path / "run",
        "sampling": Sampling(fps=None),
    }
    assert forecast(**job).frames == 60
    expand(**job, share=Share(1, 2))
    summary = expand(**job)
    decisions = Run.open(summary.run).decisions()
    assert "dense" in decisions.job.candidate_sources
    assert summary.result.carried_frames >= 25
    assert score_against(decisions, finished_conveyor / "truth.json").overall.f1 >= 0.9
    assert len({box.get("track_id") for box in boxes_of(summary.run)["annotations"]}) < 40


def test_undoing_the_verdicts_of_a_fit_goes_back_to_the_fit_before_without_a_model(work, no_models):
    run, before = Run.open(work / "run"), boxes_of(work / "run")
    fit = run.job().choice.fits
    complete(run, LABELED)
    learn(run)
    assert run.job().choice.fits != fit
    no_models()
    undo(run), undo(run)
    learn(run)
    assert (run.job().choice.fits, boxes_of(run.folder)["annotations"]) == (fit, before["annotations"])


def freeze(run, positions):
    marks = [FrameMark(**place_of(run, position), state="test") for position in positions]
    record(run, run.decisions().index, "first", marks=marks)


def test_frozen_frames_that_a_fit_has_seen_never_score_it(work, monkeypatch):
    def refuse(*_):
        raise InputError("The model is not on disk.")

    run = Run.open(work / "run")
    complete(run, LABELED), complete(run, LABELED + 1)
    learn(run)
    complete(run, LABELED + 2)
    freeze(run, [LABELED + 1, LABELED + 2])
    monkeypatch.setattr("labelfactory.models.model_set.ModelSet", refuse)
    scores = evaluate(run.folder)
    assert (scores.frames, scores.learnt_frames) == (1, 1)
    assert "1 frame that it has learnt from" in run.report.read_text()


def test_a_thorough_fit_learns_from_a_videos_unlabelled_frames_until_one_is_frozen(
    finished_conveyor, tmp_path, monkeypatch
):
    def guess(*given):
        neighbours.append(sum(len(frame.neighbours()) for frame in given[4]))
        guesses.append(real_guess(*given))
        return guesses[-1]

    real_guess, guesses, neighbours = training.guess, [], []
    for name, value in {"guess": guess, "NEAR_PERFECT_F1": 2, "_THOROUGH_EFFORT": 1, "_GUESSED_TOKENS": 4000}.items():
        monkeypatch.setattr(training, name, value)
    monkeypatch.setattr("labelfactory.pipeline.choosing._OTHER_FRAMES", 3)
    monkeypatch.setattr(trying, "_FRAMES_WITH_NEIGHBOURS", 2)
    monkeypatch.setattr("labelfactory.pipeline.choosing.show_first_labels", lambda *_: None)
    labels, numbers = json.loads((finished_conveyor / "truth.json").read_text()), (3, 22, 41, 58)
    labels["images"] = [labels["images"][number] for number in numbers]
    labels["annotations"] = [box for box in labels["annotations"] if box["image_id"] in numbers]
    (tmp_path / "start.json").write_text(json.dumps(labels))
    run = Run(tmp_path / "run")
    expand(finished_conveyor / "media", labels=tmp_path / "start.json", out=run.folder, sampling=Sampling(fps=1))
    assert guesses[0] is not None
    assert neighbours[0] >= 2
    assert score_against(run.decisions(), finished_conveyor / "truth.json").overall.f1 >= 0.9

    digest, time_s = run.job().fits["dense"].guessed_on[0]
    mark = FrameMark(digest=digest, index=round(10 * time_s), time_s=time_s, state="test")
    record(run, run.decisions().index, "first", marks=[mark])
    learn(run)
    assert len(guesses) == 2
    assert (digest, time_s) not in run.job().fits["dense"].guessed_on


def test_freezing_every_frame_that_a_fit_has_seen_drops_the_fit_once_the_proposer_can_take_over(work):
    freeze(run := Run.open(work / "run"), range(LABELED))
    learn(run)
    with pytest.raises(InputError, match="learnt from"):
        evaluate(run.folder)
    start_from_labels(work)
    assert list(run.decisions().job.models) == run.job().recipe.models
    assert set(summarise(run).grades.values()) == {"weak"}


def test_without_the_media_the_labelled_frames_are_still_not_scored(work):
    shutil.rmtree(work / "media")
    start, truth = (json.loads((work / f"{name}.json").read_text()) for name in ("start", "truth"))
    both = truth | {key: start[key] + truth[key] for key in ("images", "annotations")}
    (work / "both.json").write_text(json.dumps(both))
    scores = evaluate(work / "run", work / "both.json")
    assert (scores.frames, scores.template_frames) == (PHOTOS - LABELED, LABELED)


def test_a_head_never_reads_the_tokens_of_another_backbone(work, tmp_path, monkeypatch):
    run = Run.open(work / "run")
    name = run.job().recipe.dense.model
    changed = shutil.copytree(locate(name), tmp_path / "models" / name)
    (changed / "config.json").write_text((changed / "config.json").read_text() + " ")
    monkeypatch.setenv("LABELFACTORY_MODELS", str(tmp_path / "models"))
    Image.open(work / "media" / "9.png").transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(work / "media" / "new.png")
    monkeypatch.setattr("labelfactory.models.patch_tokens.compiled_backbone", lambda *_: None)
    with Worker(run.folder, job := run.job()) as worker, pytest.raises(InputError, match=f"copy of {name} .*--refit"):
        worker.source(job, "dense").load()
    start_from_labels(work)
    assert run.job().choice.fits["dense"].models == {name: revision(name)}
    assert run.job().models == {name: revision(name)}


def test_a_student_stands_in_for_the_dense_source(work):
    render_cracked_gears(work / "later", seed=1)
    render_cracked_gears(work / "last", seed=2)
    for name in ("later", "last"):
        (work / name / "media").rename(work / "media" / name)
    (recipe := work / "recipe.yaml").write_text("hand_over: {enabled: true, sample: 10, steps: 100, min_agreement: .5}")
    summary = start_from_labels(work, recipe=recipe)
    assert (Run.open(work / "run").job().candidate_sources, summary.result.handed_over_frames > 10) == (["dense"], True)
    handed = [box for box in boxes_of(work / "run")["annotations"] if box.get("handed_over")]
    assert len(handed) == pytest.approx(6 * summary.result.handed_over_frames, rel=0.25)
    assert len(queue_of(Run.open(work / "run"), 5)) == 5
