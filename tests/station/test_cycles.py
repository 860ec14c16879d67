"""Finding cycles with no labels, and filling in their steps from one that is marked."""

from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from repeated_work import RATE, SECONDS, write_work
from scipy import ndimage

import labelfactory as lf
from labelfactory.actions.learning.features import pose_features
from labelfactory.cli.console import TerminalProgress
from labelfactory.core.errors import InputError
from labelfactory.core.steps import Step, read_steps
from labelfactory.segmentation.metrics import score_steps
from labelfactory.segmentation.naming import Naming
from labelfactory.station.filling import fill_in
from labelfactory.station.repeats import cycles_in
from labelfactory.station.signals import Signal, read_signals, signals_of

UNIT = list(SECONDS)


def test_cycles_are_found_through_pauses_a_drift_and_a_change_of_person(tmp_path, cli):
    steps = write_work(tmp_path / "shift.npy", [UNIT[2:], *[UNIT] * 3, 20, *[UNIT] * 4, 9, *[UNIT] * 3])
    (tmp_path / "broken.npy").write_text("no array")
    files, out = [tmp_path / "shift.npy", tmp_path / "broken.npy"], tmp_path / "cycles.csv"
    done = cli("cycles", *files, "--fps", RATE, "--out", out, "--product", "T1", code=3)
    found = read_steps(out)
    assert [own.start_s for own in found] == pytest.approx([own.start_s for own in steps[2::4]], abs=1)
    assert [own.end_s for own in found] == pytest.approx([own.end_s for own in steps[5::4]], abs=1)
    assert {(own.label, own.product) for own in found} == {("cycle", "T1")}
    assert all(words in done.stdout for words in ("broken.npy", "10 cycles", "The most typical is in shift.npy"))
    assert lf.time_study(out, tmp_path / "study").cycles == 10


@pytest.mark.parametrize("frames", [1, 40, 900])
@pytest.mark.parametrize("smoothness", [0, 4])
def test_work_that_does_not_repeat_has_no_cycles(tmp_path, frames, smoothness):
    values = ndimage.gaussian_filter1d(np.random.default_rng(0).normal(0, 1, (24, frames)), smoothness or 0.1)
    np.save(tmp_path / "once.npy", values)
    assert lf.find_cycles(tmp_path / "once.npy", RATE).steps == []


def test_the_command_says_so_when_nothing_moves(tmp_path, cli):
    np.save(tmp_path / "still.npy", np.ones((8, 300)))
    done = cli("cycles", tmp_path / "still.npy", "--fps", RATE, "--out", tmp_path / "cycles.csv", code=4)
    assert "does not repeat" in done.stdout


@pytest.fixture(scope="module")
def shift(tmp_path_factory):
    path = tmp_path_factory.mktemp("filling") / "shift.npy"
    steps = write_work(path, [*[UNIT] * 3, 30, UNIT[:2] + UNIT[3:], *[UNIT] * 4])
    return read_signals({path: path.name}, RATE)[0], steps


def test_one_marked_cycle_gives_the_others_without_the_pause_or_a_skipped_step(shift):
    signals, steps = shift
    found = fill_in(signals, steps[4:8], steps[4:8])
    assert [own.label for own in found] == [own.label for own in steps]
    assert score_steps({"": steps}, {"": found}, RATE).accuracy > 93


def test_a_correction_is_obeyed(shift):
    signals, steps = shift
    longer = replace(steps[-3], end_s=steps[-3].end_s + 1.4)
    found = fill_in(signals, steps[:4], [*steps[:4], longer])
    assert (found[-3].label, found[-3].end_s) == ("fit", pytest.approx(longer.end_s))


def as_signals(values, name="shift.npy"):
    return [Signal(name, RATE, np.asarray(values, np.float32), np.zeros(len(values), bool))]


def test_the_last_cycle_is_found_though_the_marked_one_took_twice_as_long():
    random, paces = np.random.default_rng(0), (30, 22, 22, 15)
    looks = ndimage.gaussian_filter1d(random.normal(0, 1, (240, 60)), 8, axis=0) * 5
    # Each person has a way of their own, which hides most of what the cycles share.
    ways = ndimage.gaussian_filter1d(random.normal(0, 1, (4, 240, 60)), 8, axis=1) * 9
    cycles = [(looks + way)[np.arange(8 * pace) * 30 // pace] for way, pace in zip(ways, paces, strict=True)]
    ends = np.cumsum([0, *np.repeat(paces, 8)]) / RATE
    steps = [Step("shift.npy", *own, str(at % 8)) for at, own in enumerate(pairwise(ends))]
    found = fill_in(as_signals(np.concatenate(cycles)), steps[:8], steps[:8])
    assert [own.end_s for own in found] == pytest.approx(ends[1:], abs=1.3)


def test_other_work_gets_no_step_and_is_filled_in_once_it_has_been_marked(tmp_path):
    steps = write_work(path := tmp_path / "shift.npy", [UNIT] * 9)
    values, random = np.load(path).T, np.random.default_rng(0)
    refill, gaps = random.normal(0, 1.2, 24), [(steps[at].start_s, steps[at + 3].end_s) for at in (8, 24)]
    for start, end in np.rint(np.multiply(gaps, RATE)).astype(int):
        values[start:end] = values[start - 50 : start].mean(axis=0) + refill + random.normal(0, 0.5, (end - start, 24))
    assert len(fill_in(as_signals(values), steps[:4], steps[:4])) == 28
    found = fill_in(as_signals(values), steps[:4], [*steps[:4], Step("shift.npy", *gaps[0], "refill")])
    refills = [(own.start_s, own.end_s) for own in found if own.label == "refill"]
    assert np.ravel(refills) == pytest.approx(np.ravel(gaps), abs=0.7)


def test_a_still_picture_that_flickers_with_its_keyframes_is_idle(tmp_path):
    steps = write_work(path := tmp_path / "shift.npy", [UNIT, UNIT, 20, UNIT, UNIT])
    values, (start, end) = np.load(path), (round(RATE * own) for own in (steps[7].end_s, steps[8].start_s))
    values[:, start:end:8] += np.random.default_rng(0).normal(0, 0.5, (24, 1))
    np.save(path, values)
    assert read_signals({path: path.name}, RATE)[0][0].is_still[start + 3 : end - 3].all()


def test_a_cycle_that_is_marked_as_one_step_gives_a_row_for_each_of_the_others(shift):
    signals, steps = shift
    whole = [replace(steps[4], end_s=steps[7].end_s, label="unit")]
    starts = [own.start_s for own in steps if own.label == "pick"]
    assert [own.start_s for own in fill_in(signals, whole, whole)] == pytest.approx(starts, abs=0.7)


def test_a_motion_that_recurs_within_one_cycle_is_no_cycle():
    random = np.random.default_rng(0)
    fitting, progress = (ndimage.gaussian_filter1d(random.normal(0, 1, (n, 60)), 4, axis=0) for n in (50, 220))
    progress[10:210] += 0.6 * np.tile(fitting, (4, 1))
    assert cycles_in(as_signals(progress)).steps == []


def test_hands_are_followed_after_the_bins_have_changed_sides():
    def hands(side, seed):
        """Ten times: reach, close, carry and open, each for a second."""
        times, random = np.arange(40 * 20) / 20, np.random.default_rng(seed)
        points = np.tile(np.random.default_rng(0).normal(0, 0.03, (1, 1, 21, 3)), (len(times), 1, 1, 1))
        points[:, 0, 4, 1] += np.interp(times % 4, range(5), [0.05, 0.05, 0, 0, 0.05])
        points[..., 0] += side * np.interp(times % 4, range(5), [0, 0.3, 0.3, 0, 0])[:, None, None]
        return SimpleNamespace(
            frames=len(times) - 1,
            absent=np.zeros(len(times) - 1, bool),
            pieces=lambda _: [{"landmarks": pose_features(points + random.normal(0, 3e-4, points.shape))}],
        )

    steps = [Step("left", at, at + 1, UNIT[at % 4]) for at in range(40)]
    found = fill_in(signals_of({"left": hands(1, 1), "right": hands(-1, 2)}, 20), steps[4:8], steps[4:8])
    assert score_steps({"": steps}, {"": [own for own in found if own.video == "right"]}, 20).accuracy > 85


def test_a_table_of_names_gives_each_recording_its_subject_and_product(tmp_path):
    (table := tmp_path / "names.csv").write_text("Video;Subject;Product\nday/a.mp4;Night shift;\nb;night  shift;T2\n")
    named = Naming.of("", "T1", table).given_to(Step(name, 0, 1, "pick") for name in ("day/a.mp4", "b.npy", "c.mp4"))
    assert [(own.subject, own.product) for own in named] == [("Night shift", "T1"), ("Night shift", "T2"), ("", "T1")]
    table.write_text("video,subject\na,one\na.mp4,two\n")
    with pytest.raises(InputError, match=r"row 3 gives a\.mp4 a second subject"):
        Naming.of("", "", table)


def test_a_misspelt_video_in_a_table_of_names_is_refused_before_anything_is_read(tmp_path, capsys):
    (table := tmp_path / "names.csv").write_text("video,subject\nmonday,A\ntuseday,B\n")
    (tmp_path / "tuesday.npy").touch()
    with pytest.raises(InputError, match=r"row for 'monday'.*Did you mean 'tuesday\.npy'"):
        lf.find_cycles(tmp_path / "tuesday.npy", RATE, naming=Naming.of("", "", table))
    Naming.of("", "", table).require_fit(["monday.mp4"], TerminalProgress())
    assert "1 row for other recordings, such as 'tuseday'" in capsys.readouterr().err


def test_a_column_of_names_under_another_heading_is_refused(tmp_path):
    (table := tmp_path / "names.csv").write_text("video,operator,product\na.mp4,A,T1\n")
    with pytest.raises(InputError, match="column 'operator', and none called subject"):
        Naming.of("", "", table)
