"""What ELAN and Label Studio allow in a timeline."""

import base64
import csv
import json

import pytest

from labelfactory.core.errors import InputError
from labelfactory.core.progress import Progress
from labelfactory.segmentation.importing import import_steps

VIDEO = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///films/a.mp4" MIME_TYPE="video/mp4"/>'


class Listener(Progress):
    said = ""

    def say(self, message):
        self.said += message + "\n"


@pytest.fixture
def imported(tmp_path):
    """Gives the steps of a file, and what was said about it."""

    def read(content, **options):
        path, listener = tmp_path / ("a.eaf" if isinstance(content, str) else "a.json"), Listener()
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        (tmp_path / "steps.csv").unlink(missing_ok=True)
        steps = import_steps([path], tmp_path / "steps.csv", progress=listener, **options)
        read.videos = [step.video for step in steps]
        return [(step.label, round(step.start_s, 3), round(step.end_s, 3)) for step in steps], listener.said

    return read


def timed(label, first, second, more=""):
    """A slot's name is its time, or a letter if it has none."""
    tag = f'ALIGNABLE_ANNOTATION ANNOTATION_ID="{label or first}" TIME_SLOT_REF1="{first}" TIME_SLOT_REF2="{second}"'
    return f"<ANNOTATION><{tag} {more}><ANNOTATION_VALUE>{label}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>"


def referring(label, parent, after=None):
    tag = f'REF_ANNOTATION ANNOTATION_ID="{label}" ANNOTATION_REF="{parent}"'
    tag += f' PREVIOUS_ANNOTATION="{after}"' * bool(after)
    return f"<ANNOTATION><{tag}><ANNOTATION_VALUE>{label}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"


def elan(tiers, media=VIDEO, unit="milliseconds", more=""):
    """Each tier is the parent of the one before it, so that children come first in the file."""
    slots = [f'<TIME_SLOT TIME_SLOT_ID="{time}" TIME_VALUE="{time}"/>' for time in range(0, 9001, 1000)]
    slots += [f'<TIME_SLOT TIME_SLOT_ID="{name}"/>' for name in "xyz"]
    parents = [*(f'PARENT_REF="{name}"' for name in list(tiers)[1:]), ""]
    body = [
        f'<TIER TIER_ID="{name}" {parent}>{"".join(own)}</TIER>'
        for (name, own), parent in zip(tiers.items(), parents, strict=True)
    ]
    header = f'<HEADER TIME_UNITS="{unit}">{media}</HEADER><TIME_ORDER>{"".join(slots)}</TIME_ORDER>'
    return f"<ANNOTATION_DOCUMENT>{header}{''.join(body)}{more}</ANNOTATION_DOCUMENT>"


def test_unaligned_slots_share_the_time_between_aligned_ones_at_every_level(imported):
    moves = [timed("reach", "x", "z"), timed("turn", "z", "y")]
    steps = [timed("pick", 0, "x"), timed("screw", "x", "y"), timed("wipe", "y", 9000)]
    file = elan({"moves": moves, "steps": steps, "cycles": [timed("cycle", 0, 9000)]})
    found, said = imported(file, tier="steps")
    assert found == [("pick", 0, 3), ("screw", 3, 6), ("wipe", 6, 9)]
    assert "even shares" in said
    assert imported(file, tier="moves")[0] == [("reach", 3, 4.5), ("turn", 4.5, 6)]
    assert imported(file, tier="cycles") == ([("cycle", 0, 9)], "")


def test_even_shares_are_marked_in_the_table(tmp_path):
    steps = [timed("pick", 0, 3000), timed("screw", 3000, "y"), timed("wipe", "y", 9000)]
    (tmp_path / "a.eaf").write_text(elan({"steps": steps}))
    import_steps([tmp_path / "a.eaf"], tmp_path / "steps.csv")
    rows = csv.DictReader((tmp_path / "steps.csv").read_text().splitlines())
    assert [row.get("doubt") for row in rows] == ["", "even share", "even share"]


def test_symbolic_tiers_divide_their_parent_in_the_order_of_their_links(imported):
    steps = [referring("place", "cycle", after="pick"), referring("pick", "cycle")]
    file = elan({"codes": [referring("P2", "place")], "steps": steps, "cycles": [timed("cycle", 1000, 5000)]})
    assert imported(file, tier="steps")[0] == [("pick", 1, 3), ("place", 3, 5)]
    assert imported(file, tier="codes")[0] == [("P2", 3, 5)]


def test_an_annotation_with_no_time_refuses_its_own_tier_only(imported):
    file = elan({"loose": [timed("pick", 0, 1000), timed("lost", "x", "y")], "cycles": [timed("cycle", 0, 9000)]})
    with pytest.raises(InputError, match=r"'lost' .* has no time"):
        imported(file, tier="loose")
    assert imported(file, tier="cycles")[0] == [("cycle", 0, 9)]


def test_an_empty_value_comes_from_the_vocabulary_or_is_mentioned(imported):
    entry = '<CV_ENTRY_ML CVE_ID="e1"><CVE_VALUE LANG_REF="und">pick</CVE_VALUE></CV_ENTRY_ML>'
    steps = [timed("", 0, 1000, 'CVE_REF="e1"'), timed("", 2000, 3000)]
    found, said = imported(elan({"steps": steps}, more=f"<CONTROLLED_VOCABULARY>{entry}</CONTROLLED_VOCABULARY>"))
    assert found == [("pick", 0, 1)]
    assert "no text are left out: at 2 s" in said


def test_the_first_video_is_taken_and_the_others_are_mentioned(imported):
    sound = '<MEDIA_DESCRIPTOR MEDIA_URL="file:///a.wav" MIME_TYPE="audio/x-wav" TIME_ORIGIN="700"/>'
    found, said = imported(elan({"steps": [timed("pick", 0, 1000)]}, sound + VIDEO + VIDEO.replace("a.mp4", "b.mp4")))
    assert (found, imported.videos) == ([("pick", 0, 1)], ["a.mp4"])
    assert "b.mp4" in said


def test_time_units_are_converted_or_refused(imported):
    tiers = {"steps": [timed("pick", 0, 3000)]}
    assert imported(elan(tiers, unit="PAL-frames"))[0] == [("pick", 0, 120)]
    assert imported(elan(tiers, unit="NTSC-frames"))[0] == [("pick", 0, 100.1)]
    with pytest.raises(InputError, match="times are in samples"):
        imported(elan(tiers, unit="samples"))


def region(label, *ranges):
    value = {"ranges": [{"start": start, "end": end} for start, end in ranges], "timelinelabels": [label]}
    return {"from_name": "steps", "to_name": "player", "type": "timelinelabels", "value": value}


def task(*results, number=1, data=None, **more):
    return {"id": number, "data": data or {"video": f"/{number}.mp4"}, "annotations": [{"result": results}], **more}


@pytest.mark.parametrize(
    ("regions", "wanted"),
    [
        ([("b", (10, 20)), ("a", (1, 10))], [("a", 0, 0.9), ("b", 0.9, 2)]),
        ([("a", (1, 10)), ("b", (10, 10)), ("c", (10, 20))], [("a", 0, 0.9), ("b", 0.9, 1), ("c", 1, 2)]),
        ([("a", (1, 5), (11, 15)), ("b", (6, 6))], [("a", 0, 0.5), ("b", 0.5, 0.6), ("a", 1, 1.5)]),
    ],
)
def test_ranges_may_share_a_frame_be_one_frame_or_be_several(imported, regions, wanted):
    assert imported([task(*(region(*own) for own in regions))], fps=10)[0] == wanted


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([region("a", (1, 10)), region("b", (8, 20))], r"'b' starts at 0\.7 s, before 'a' ends at 1 s"),
        ([region("a", (5, 5)), region("b", (5, 5))], "cannot overlap"),
        ([region("a", (0, 10))], "count upwards from 1"),
        ([{"from_name": "steps", "value": {"start": 0, "end": 1, "labels": ["a", "b"]}}], "the labels a and b"),
    ],
)
def test_ambiguous_regions_are_refused_with_the_cause(imported, results, message):
    with pytest.raises(InputError, match=message):
        imported([task(*results)], fps=10)


def test_results_that_are_no_spans_of_time_are_named_and_left_out(imported):
    words = {"from_name": "words", "type": "labels", "value": {"start": 3, "end": 9, "text": "gloves", "labels": ["x"]}}
    choice = {"from_name": "light", "type": "choices", "value": {"choices": ["dark"]}}
    found, said = imported([task({"type": "relation"}, words, choice, region("a", (1, 10)))], fps=10)
    assert found == [("a", 0, 1)]
    assert "left out: relation, labels, choices" in said


def test_every_task_and_annotation_that_is_passed_over_is_mentioned(imported):
    good, bad = ({"result": [region(label, (1, 10))]} for label in ("good", "bad"))
    early, late = ({"updated_at": f"2025-01-0{day}T08:00:00Z"} for day in (1, 2))
    tasks = [
        task(number=1, annotations=[good | late, bad | early]),
        task(number=2, annotations=[bad | late, good | early | {"ground_truth": True}]),
        task(number=3, annotations=[bad | {"was_cancelled": True}]),
        task(number=4, annotations=[], predictions=[bad]),
        task(number=5, annotations=[], drafts=[bad]),
        task(number=6),
    ]
    found, said = imported(tasks, fps=10)
    assert found == [("good", 0, 1)] * 2
    for number, word in enumerate(("changed last", "ground truth", "skipped", "predictions", "Drafts", "empty"), 1):
        assert any(word in line and f"task {number}" in line for line in said.splitlines()), word


def test_the_short_export_and_a_storages_file_give_the_same_steps(imported):
    result, data = region("a", (11, 20)), {"clip": "/data/upload/3/0a1b2c3d-line%203.mp4", "shift": "night"}
    short = [data | {"id": 7, "steps": [result["value"]], "annotator": 1, "annotation_id": 9}]
    for export in (short, {"result": [result], "task": {"id": 7, "data": data}}, [task(result, data=data)]):
        assert (imported(export, fps=10), imported.videos) == (([("a", 1, 2)], ""), ["line 3.mp4"])


@pytest.mark.parametrize(
    "data",
    [
        {"title": "Monday", "number": 4, "$undefined$": "https://files.example/b/a.mp4?signature=1"},
        {"video": "<video src='a'/>", "video_url": "/storage-data/uploaded/?filepath=upload/2/0a1b2c3d-a.mp4"},
        {"video": "/tasks/1/resolve/?fileuri=" + base64.urlsafe_b64encode(b"s3://bucket/a.mp4").decode()},
        {"video": "/b.mp4", "player": "/a.mp4"},
    ],
)
def test_the_video_is_found_under_any_key_and_address(imported, data):
    imported([task(region("a", (1, 10)), data=data)], fps=10)
    assert imported.videos == ["a.mp4"]


def test_two_videos_that_could_be_meant_are_refused(imported):
    with pytest.raises(InputError, match=r"which field is its video \(top, side\)"):
        imported([task(region("a", (1, 10)), data={"top": "/a.mp4", "side": "/b.mp4"})], fps=10)


def test_each_task_may_give_its_own_rate(imported):
    tasks = [task(region("a", (1, 50)), data={"video": f"/{rate}.mp4", "fps": rate}) for rate in (25, 50)]
    assert imported(tasks)[0] == [("a", 0, 2), ("a", 0, 1)]
    found, said = imported(tasks, fps=25.0)
    assert found == [("a", 0, 2)] * 2
    assert "another rate: 50 for 50.mp4." in said
