"""The editor's suggestions, clicks and likenesses, with the real models on rendered parts."""

import numpy as np
import pytest
from browser import wait_until

from labelfactory.core.geometry import iou
from labelfactory.core.progress import SILENT
from labelfactory.demo.conveyor import render_conveyor
from labelfactory.formats.reading import read_labels
from labelfactory.pipeline.picking import first_frames
from labelfactory.review.editor.assistant import Question
from labelfactory.review.editor.frames import EditorBox, FrameState, boxes_of


@pytest.mark.slow
def test_names_and_clicks_start_the_first_frame_and_it_teaches_the_next(tmp_path):
    def parts_on(frame):
        boxes = truth[frame.index].boxes
        return list(zip(map(tuple, boxes.xyxy.tolist()), boxes["name"].tolist(), strict=True))

    def overlaps(boxes, parts):
        """For each part, with the best box of its class."""
        found = boxes_of(boxes)
        return [iou(np.array([own]), found.xyxy[found["name"] == name]).max(initial=0) for own, name in parts]

    def attend(*frames):
        editor.attend(frames, None)
        wait_until(lambda: not assistant.status.work)
        assert not assistant.status.problem

    def click(frame, part, name):
        point = (part[0][0] + part[0][2]) / 2 + 8, (part[0][1] + part[0][3]) / 2 + 8
        return editor.suggestions.answer(Question(frame, point, None, (), (), name))

    render_conveyor(tmp_path / "media" / "conveyor.mp4", tmp_path / "truth.json", seconds=4)
    truth = {image.frame_index: image for image in read_labels(tmp_path / "truth.json").images}
    with first_frames([tmp_path / "media"], tmp_path / "crops", ["gear", "bracket"], 4, SILENT, True) as (editor, _):
        assistant, frames = editor.suggestions.assistant, editor.lists()["first"].frames
        first, second = sorted(frames, key=lambda own: -[name for _, name in parts_on(own)].count("gear"))[:2]
        gears = sorted((own for own in parts_on(first) if own[1] == "gear"), key=lambda own: own[0][0] - own[0][2])
        attend(first)
        opened = editor.open(first)
        assert {box.state for box in opened.state.boxes} == {"doubtful"}
        assert overlaps(opened.state.boxes, gears)[0] > 0.7
        assert overlaps(click(first, gears[0], "gear"), gears)[0] > 0.8
        alike = editor.suggestions.answer(Question(first, None, None, (gears[0],), (gears[0],), "gear"))
        assert overlaps(alike, gears)[0] < 0.3 < 0.5 < overlaps(alike, gears)[1]
        # The belt has no outline, so its like is sought by a fit.
        belt = ((200.0, 8.0, 260.0, 40.0), "bracket")
        assert editor.suggestions.answer(Question(first, None, None, (belt,), (belt,), "bracket"))
        assert not (tmp_path / "crops").exists()

        own = [EditorBox(id=str(box), corners=box, name=name, state="own") for box, name in parts_on(first)]
        editor.save(first, FrameState(boxes=own, complete=True), opened.revision, "page", 1)
        attend(second)
        fitted = assistant.fitted[second.key]
        fitted = fitted.take(fitted["strength"] >= 1)
        assert np.mean(iou(truth[second.index].boxes.xyxy, fitted.xyxy).max(axis=1) > 0.5) >= 0.6
        gear = min((own for own in parts_on(second) if own[1] == "gear"), key=lambda own: own[0][0] - own[0][2])
        assert overlaps(click(second, gear, own[0].name), [gear])[0] > 0.7
