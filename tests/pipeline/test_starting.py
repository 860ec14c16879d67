"""When a start from labelled frames tries the proposer, and the first labels that it shows."""

from types import SimpleNamespace

import pytest
from scripted import RED, Guesser, scripted_run, square_at, use_scripted_sources

from labelfactory.core.progress import SILENT
from labelfactory.core.recipe import load_recipe
from labelfactory.engine.base import LOCAL
from labelfactory.labeling.known import KnownFrame
from labelfactory.labeling.trial import TrialFrames
from labelfactory.pipeline.starting import asks_for_proposer, has_done_badly, is_too_little, show_first_labels
from labelfactory.pipeline.worker import Worker
from labelfactory.run.choice import Choice, ClassChoice, TrialCounts


@pytest.mark.parametrize(
    ("complete", "partial", "expected"),
    [
        ([[0, 1], [0]], [], False),
        ([[0, 1, 1], []], [], True),
        ([[0], [1]], [], True),
        ([[0, 0], [0]], [[1, 1]], True),
    ],
    ids=["enough", "one frame with parts", "two parts", "a class on no complete frame"],
)
def test_the_frames_must_teach_and_test_every_class(complete, partial, expected):
    frames = [
        KnownFrame(None, 0, [((0, 0, 9, 9), class_id) for class_id in own], complete=own in complete)
        for own in complete + partial
    ]
    assert is_too_little(SimpleNamespace(present_classes={0: "gear", 1: "crack"}), frames) == expected


@pytest.mark.parametrize(("right", "expected"), [((9, 2), False), ((7, 2), True)])
def test_the_dense_source_is_judged_on_all_classes_together(right, expected):
    counts = [{"dense": TrialCounts(right=own, boxes_and_parts=20)} for own in right]
    by_class = {at: ClassChoice(weights={"dense": 1}, counts=own) for at, own in enumerate(counts)}
    assert has_done_badly(Choice(by_class=by_class)) == expected


def test_a_recipe_that_sets_up_the_proposer_gets_it():
    assert not asks_for_proposer(load_recipe())
    assert asks_for_proposer(load_recipe("grounding-dino"))
    assert asks_for_proposer(load_recipe().model_copy(update={"prompts": {"gear": ["a cog"]}}))


def test_a_stopped_start_shows_first_labels_again_only_if_its_labels_or_regions_have_changed(tmp_path, monkeypatch):
    use_scripted_sources(monkeypatch)
    run, glances = scripted_run(tmp_path, [[RED]] * 2), []
    run.report.unlink()
    monkeypatch.setattr(Guesser, "glance", lambda self, frames: glances.append(1) or self.fit(frames, SILENT))
    first, second = (job := run.job()).sources

    def glances_after(slot, roi=None):
        other = KnownFrame(second.model_copy(update={"roi": roi}), 0)
        frames = TrialFrames([KnownFrame(first, 0, [(square_at(slot), RED)], complete=True)], [other])
        with Worker(run.folder, job) as worker:
            show_first_labels(run, job, frames, worker, LOCAL, SILENT)
        return len(glances)

    assert [glances_after(1), glances_after(1), glances_after(0), glances_after(0, (0, 0, 0.5, 1))] == [1, 1, 2, 3]
