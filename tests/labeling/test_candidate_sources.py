"""What every source of candidates promises, with its real model, and what is particular to the proposer's trial."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from cracked import start_from_labels
from places import unpack

from labelfactory.core.boxes import Boxes
from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import load_recipe
from labelfactory.labeling.decider import SourceDecider
from labelfactory.labeling.deciding.batch import CandidateBatch
from labelfactory.labeling.extraction.candidates import FrameInput
from labelfactory.labeling.sources.proposer.proposal_scores import rescored, score_proposals, without_pastes
from labelfactory.labeling.sources.registry import SOURCES, opened, sources_for
from labelfactory.labeling.trial import TrialFrames
from labelfactory.pipeline.choosing import trial_frames
from labelfactory.run.folder import Run
from labelfactory.run.outcomes import State, in_state
from labelfactory.run.shards import Shard


@pytest.fixture(scope="module")
def runs(finished_cracked, tmp_path_factory):
    unpack("detector-format-1.tar.xz", folder := tmp_path_factory.mktemp("sources"))
    detected = Run(folder / "run")
    job = detected.job()
    detected.save_job(job.updated(detector=job.detector.model_copy(update={"path": folder / "model"})))
    # Labelled frames alone would not bring in the proposer.
    recipe = load_recipe().model_copy(update={"prompts": {"gear": ["gear"]}})
    start_from_labels(cracked := shutil.copytree(finished_cracked, folder / "cracked"), recipe=recipe)
    return [Run(cracked / "run"), detected]


# What a user brings has no model of ours, and is tested in test_users_sources.py and test_check.py.
@pytest.fixture(scope="module", params=[name for name in SOURCES if name not in ("model", "predictions", "labels")])
def source(request, runs):
    run = next(run for run in runs if request.param in sources_for(run.job()))
    with opened(run, run.job(), [request.param]) as (source,):
        yield source


def frames_for(source):
    frames = trial_frames(source.run, source.job, source.run.verdicts(source.job), source.resources.footage)
    return TrialFrames(frames.known, frames.others[-3:])


def extracted(source):
    shard = Shard([(own.source, np.array([own.index])) for own in frames_for(source).others])
    return list(source.extract(shard, source.resources.footage))


def decided(source, frames):
    scorer = source.scorer(CandidateBatch(frames), source.run.verdicts(source.job), SILENT)
    return list(SourceDecider(scorer, 0, True).decide(iter(frames)))


def test_a_source_labels_the_frames_of_a_trial_and_does_so_alike_again(source, fresh_answers):
    frames = frames_for(source)
    first, second = (source.fit(frames, SILENT) for _ in range(2))
    assert {own.key for own in (*frames.known, *frames.others)} <= first.boxes.keys()
    assert first.fit == second.fit == source.job.choice.fits.get(source.name)
    boxes, again = (Boxes.join(list(own.boxes.values())) for own in (first, second))
    assert boxes["accepted"].any()
    assert set(boxes["class_id"]) <= source.job.present_classes.keys()
    assert (boxes.xyxy.tolist(), boxes["score"].tolist()) == (again.xyxy.tolist(), again["score"].tolist())


def test_a_source_finds_embedded_candidates_only_in_its_cameras_region(source):
    frame = frames_for(source).others[-1]
    picture = source.resources.footage.picture(frame.source, frame.index)
    inputs = [FrameInput(frame.source.model_copy(update={"roi": roi}), picture) for roi in (None, (0, 0, 0.5, 1))]
    whole, left = (own.boxes for own in source.find(inputs))
    assert whole.xyxy[:, 2].max() > picture.width / 2 >= left.xyxy[:, 2].max(initial=0)
    assert whole["embedding"].shape == (len(whole), *source.embed([picture]).shape[1:])
    assert source.part_side > 0


def test_a_sources_candidates_are_all_decided_and_some_accepted(source):
    frames = extracted(source)
    frames.append(frames[-1].with_boxes(frames[-1].boxes.take(slice(0))))
    frames = [replace(frame, time=None) for frame in frames]
    results = decided(source, frames)
    assert [own.boxes.xyxy.tolist() for own in results] == [own.boxes.xyxy.tolist() for own in frames]
    boxes = Boxes.join([own.boxes for own in results])
    assert len(in_state(boxes, State.ACCEPTED))
    assert all(((boxes[name] >= 0) & (boxes[name] <= 1)).all() for name in ("score", "part_probability"))


def test_no_source_imports_torch_until_it_needs_a_model():
    code = "import sys, labelfactory.pipeline.update; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.fixture
def proposer(runs):
    with opened(runs[0], runs[0].job(), ["proposer"]) as (source,):
        yield source


def held_out_by(source, frames):
    boxes = Boxes.join([source.fit(frames, SILENT).boxes[own.key] for own in frames.known[:1]])
    return boxes["score"].tolist(), boxes["accepted"].tolist()


def test_the_trial_ignores_strictness(proposer, monkeypatch):
    # The rendered parts score so well that only a longer reach would change their state.
    monkeypatch.setattr("labelfactory.labeling.decider._STRICTNESS_REACH", 1)
    frames, recipe = frames_for(proposer), proposer.job.recipe
    usual, strict = held_out_by(proposer, frames), recipe.deciding.model_copy(update={"strictness": 1})
    proposer.job = proposer.job.updated(recipe=recipe.model_copy(update={"deciding": strict}))
    assert held_out_by(proposer, frames) == usual


def test_a_held_out_crop_is_not_in_the_proposers_queries(proposer):
    frames, plan = frames_for(proposer), proposer.plan
    fair = held_out_by(proposer, frames)
    # With other names, the pasted crops cannot be told to be those of the held-out frame.
    unknown = replace(plan.calibration, pasted_crops=[""] * len(plan.calibration.pasted))
    proposer.plan = replace(plan, calibration=unknown)
    assert held_out_by(proposer, frames) != fair


def test_stored_candidates_are_rescored_as_the_proposer_would_score_them_with_other_queries(proposer):
    frame = frames_for(proposer).known[0]
    picture, old = proposer.resources.footage.picture(frame.source, frame.index), proposer.plan.calibration
    proposals = proposer.resources.models.proposer.propose([picture], proposer.plan.kept_prompts)[0]
    new = without_pastes(old, list(frame.crops))
    stored = proposals.only("feature", "gain").with_columns(proposal_score=score_proposals(proposals, old))
    assert np.abs(score_proposals(proposals, new) - stored["proposal_score"]).max() > 0.005
    assert rescored(stored, old, new)["proposal_score"] == pytest.approx(score_proposals(proposals, new), abs=1e-4)
