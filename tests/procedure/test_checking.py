"""Reading a procedure, aligning it and judging attempts, on made-up evidence."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from labelfactory.core.errors import InputError
from labelfactory.procedure.alerts import Announcer, Belief
from labelfactory.procedure.alignment import NO_MATCH, WAITING, Alignment, align
from labelfactory.procedure.checking import ObjectPresence, attempts_of
from labelfactory.procedure.document import Procedure, numbered_steps, read_procedure
from labelfactory.procedure.evidence import is_evident
from labelfactory.procedure.judging import Judge
from labelfactory.procedure.observations import BLOCKS


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("secnods: 3", "Did you mean 'seconds'"),
        ("seconds: soon", "write a time"),
        ("frames: 9 to 4", "must end after"),
        ("frames: 9 to 400", "past the end"),
        ("objects: [gaer]", "Did you mean 'gear'"),
        ("illustration: ../x.png", "is outside"),
        ("text: a: b", "Put quotes"),
        ("text: Use screw #4", "would be lost"),
        ("name: again", "repeated"),
    ],
)
def test_a_mistake_in_the_yaml_is_reported_with_its_line(tmp_path, line, message):
    (tmp_path / "procedure.yaml").write_text(f"steps:\n  - name: one\n  - name: two\n    {line}\n")
    with pytest.raises(InputError, match=f"line 4.*{message}"):
        read_procedure(tmp_path / "procedure.yaml", 20, ["gear"])


@pytest.mark.parametrize("seed", range(6))
def test_clear_evidence_gives_any_order_and_pauses(seed):
    random = np.random.default_rng(seed)
    truth = np.repeat(random.permutation(range(WAITING, 5)), random.integers(8, 20, 6))
    log_likelihood = 3.0 * (truth[:, None] == range(WAITING, 5)) + random.normal(0, 0.3, (len(truth), 6))
    assert (
        align(log_likelihood[:, 1:, None].repeat(3, axis=2), log_likelihood[:, 0], np.full(5, 12))[0] == truth
    ).all()


@pytest.mark.parametrize(
    ("done", "expected"),
    [
        ("01230123", [[], []]),
        ("3210", [["out of order"] * 4]),
        ("01213", [["repeated"]]),
        ("0123013", [[], ["missed"]]),
        ("0120123", [["missed"], []]),
        ("01320123", [["out of order"] * 2, []]),
    ],
)
def test_attempts_are_told_apart_and_judged(done, expected):
    assert [[deviation for step in own.steps for deviation in step.deviations] for own in judged(done)] == expected


def judged(done, unsure="", is_whole=True):
    """`done` has a digit for each second of a step, and a dash for one of other footage."""
    procedure = Procedure(steps=[{"name": name, "seconds": 1} for name in "abcd"])
    labels = np.repeat([NO_MATCH if own == "-" else int(own) for own in done], 5)
    aligned = Alignment(labels, np.ones(len(labels)), ~np.isin(labels, [*map(int, unsure)]))
    seen = ObjectPresence([], np.zeros((len(labels), 0)))
    return attempts_of(procedure, list(numbered_steps(procedure.steps)), aligned, seen, is_whole)


@pytest.mark.parametrize(
    ("case", "results", "finding"),
    [
        (("013",), "ddmd", "Step 3 was missed."),
        (("0123", "2"), "ddnd", "Step 3 could not be confirmed."),
        (("013", "1"), "dnnd", "Steps 2 and 3 could not be confirmed."),
        (("01-3",), "ddnd", "Step 3 could not be confirmed."),
        (("0-13",), "ddmd", "Step 3 was missed."),
        (("012", "", False), "dddn", "Step 4 could not be confirmed."),
    ],
)
def test_a_step_is_done_or_missed_only_where_the_picture_says_so(case, results, finding):
    (attempt,) = judged(*case)
    assert "".join(step.result[0] for step in attempt.steps) == results
    assert (attempt.findings, attempt.has_faults) == ([finding], "m" in results)


@pytest.mark.parametrize("seed", range(4))
def test_a_step_that_only_the_order_puts_in_is_not_evident(seed):
    random, found = np.random.default_rng(seed), np.repeat(range(5), 12)
    # Step 2 was skipped, and its neighbours took longer. Then, other work was done in its place.
    for truth in (np.repeat([0, 1, 3, 4], [12, 18, 18, 12]), np.repeat([0, 1, 4, 3, 4], 12)):
        log_likelihood = 0.3 * (truth[:, None, None] == np.arange(5)[:, None]) + random.normal(0, 0.05, (60, 5, 3))
        assert (is_evident(log_likelihood, found) == (found != 2)).all()


def alerts_on(done):
    """`done` has a digit for each second of a step, and a dash where the bench is out of view."""
    announcer, faults, before = Announcer(6), [], -1
    for own in done:
        if own == "-":
            announcer.lose_sight()
            continue
        shown = np.eye(6)[step := int(own)]
        for _ in range(5):
            faults += announcer.step(Belief(shown, shown, shown * (step != (before + 1) % 6), shown))
        before = step
    return faults


@pytest.mark.parametrize(
    ("done", "faults"),
    [
        ("012345012345", []),
        ("345012", []),
        ("01-345", []),
        ("01345", [("skipped", 2)]),
        ("0123401", [("skipped", 5)]),
        ("01234512", [("skipped", 0)]),
        ("0123245", [("repeated", 2)]),
        ("013245", [("skipped", 2), ("misplaced", 2)]),
    ],
)
def test_each_fault_is_alerted_once(done, faults):
    assert alerts_on(done) == faults


@pytest.mark.parametrize(
    "lacking", [{"fits": np.eye(3)[1]}, {"well_in": np.zeros(3)}, {"out_of_turn": np.array([0, 0.05, 0])}]
)
def test_a_step_is_not_announced_by_the_order_alone_by_its_beginning_or_while_it_may_have_been_skipped(lacking):
    announcer, seen = Announcer(3), Belief(np.eye(3)[0], np.eye(3)[0], np.zeros(3), np.eye(3)[0])
    for belief, announced in ((replace(seen, **lacking), None), (seen, 0)):
        for _ in range(10):
            announcer.step(belief)
        assert announcer.announced == announced


def test_a_slow_person_with_ways_of_their_own_is_learnt_and_then_each_skip_is_alerted():
    random = np.random.default_rng(0)
    expert, ways = 5 * ndimage.gaussian_filter1d(random.normal(0, 1, (2, 72, len(BLOCKS), 40)), 3, axis=1)
    takes = [(dict(zip(BLOCKS, expert.swapaxes(0, 1), strict=True)), np.split(np.arange(72), 6))]
    judge, announcer, faults, announced = Judge(takes, np.full(6, 12.0)), Announcer(6), [], set()
    for cycle, done in enumerate(["012345", "012345", "01345", "01235", "012345"]):
        for tick in np.concatenate([12 * int(step) + np.arange(18) * 2 // 3 for step in done]):
            frame = expert[tick] + 2.5 * ways[tick] + 3 + random.normal(0, 0.5, expert.shape[1:])
            judge.update(dict(zip(BLOCKS, frame[:, None], strict=True)), np.zeros(6))
            faults += [(cycle, *own) for own in announcer.step(judge.belief)]
            announced.add((cycle, announcer.announced))
    assert faults == [(2, "skipped", 2), (3, "skipped", 4)]
    assert [sorted(at for own, at in announced if own == cycle) for cycle in (2, 3)] == [
        [0, 1, 3, 4, 5],
        [0, 1, 2, 3, 5],
    ]
