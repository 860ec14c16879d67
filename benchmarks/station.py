"""Cycles with no labels, steps from one marked cycle, and live alerts, on long recordings made from short ones."""

import resource
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from benchmarks.edited_videos import frames_of
from benchmarks.harness import parser_for, required, table, timed
from benchmarks.shifts import IDLE, OPERATORS, Grille, Shift, hand_recordings, hands_shift, joined
from labelfactory.procedure.alerts import Announcer
from labelfactory.procedure.document import StepEntry, numbered_steps
from labelfactory.procedure.live import LiveAligner
from labelfactory.procedure.matching import Matcher
from labelfactory.procedure.takes import Take, tied
from labelfactory.segmentation.metrics import frame_labels, score_labels
from labelfactory.station.filling import fill_in
from labelfactory.station.repeats import cycles_in

PARTS = ("cycles", "filling", "alerts", "speed")
# No setting was chosen on this operator, or on the MTM-1 recordings of `test`.
LEFT_OUT = "O4"


def cycle_scores(shift: Shift, found: list) -> list[float]:
    """The true cycles, those that a found one overlaps by an IoU of a half, the found ones, and the median's error."""
    true = np.array([(rows[0].start_s, rows[-1].end_s) for rows in map(shift.rows, shift.whole_cycles())])
    if not found:
        return [len(true), 0, 0, np.nan]
    ours = np.array([(step.start_s, step.end_s) for step in found])
    shared = (np.minimum(true[:, 1:], ours[:, 1]) - np.maximum(true[:, :1], ours[:, 0])).clip(0)
    overlaps = shared / (np.diff(true) + np.diff(ours).T - shared)
    error = np.median(np.diff(ours)) / np.median(np.diff(true)) - 1
    return [len(true), int((overlaps.max(axis=1) > 0.5).sum()), len(ours), 100 * error]


def fill_scores(shift: Shift, found: list, marked: int, scored: list[int]) -> list[float]:
    """Accuracy, F1@50, and the mean error of a step's seconds: as found, and from the marked cycle's shares.

    Each scored cycle counts with the idle time after it. The shares are given each cycle's true length.
    """
    class_ids = {name: at for at, name in enumerate(shift.names, 1)}
    labels = frame_labels(found, shift.frames, shift.rate, class_ids)
    owners = shift.cycles[np.maximum.accumulate(np.arange(shift.frames) * (shift.cycles != IDLE))]
    is_scored = np.isin(owners, scored)
    scores = score_labels([((shift.labels + 1) * is_scored, labels * is_scored)])
    shares = np.bincount(shift.labels[shift.cycles == marked], minlength=len(shift.names)) / np.sum(
        shift.cycles == marked
    )
    errors = []
    for rows in map(shift.rows, scored):
        start, end = rows[0].start_s, rows[-1].end_s
        for name, share in zip(shift.names, shares, strict=True):
            if true := [row for row in rows if row.label == name]:
                middle, seconds = (true[0].start_s + true[-1].end_s) / 2, sum(row.end_s - row.start_s for row in true)
                near = [
                    s for s in found if s.label == name and abs((s.start_s + s.end_s) / 2 - middle) < (end - start) / 2
                ]
                errors.append(
                    [abs(sum(s.end_s - s.start_s for s in near) - seconds), abs(share * (end - start) - seconds)]
                )
    return [100 * np.mean((shift.labels + 1 == labels)[is_scored]), scores.f1[50], *np.mean(errors, axis=0)]


def cycles(grille: Grille, hands: dict[str, list[Shift]]) -> None:
    random, steps = np.random.default_rng(1), len(grille.names)
    groups = {
        "HVAC, as filmed": [grille.joined(OPERATORS)],
        "HVAC, a shift of all four": [grille.shift(["O3", "O1", "O4", "O2"], 6, 1)],
        f"HVAC, a shift of {LEFT_OUT}": [grille.shift([LEFT_OUT], 12, 2)],
        **{f"{name}, joined": [hands_shift(own)] for name, own in hands.items()},
        **{f"{name}, each alone": [hands_shift([one]) for one in own] for name, own in hands.items()},
        "no repeat: each operator's one cycle alone": [grille.joined([name]) for name in OPERATORS],
        "no repeat: HVAC steps in random order": [
            joined([grille.in_order(name, random.permutation(steps), at) for at, name in enumerate(OPERATORS * 2, 1)])
        ],
    }
    rows = []
    for name, shifts in groups.items():
        scores = np.array([cycle_scores(own, cycles_in([own.signal()]).steps) for own in shifts])
        errors = " to ".join(f"{own:+.1f}" for own in np.unique([scores[:, 3].min(), scores[:, 3].max()]))
        rows.append([name, *scores[:, :3].sum(axis=0).astype(int), errors])
    table(["recording", "true cycles", "found", "rows written", "error of the median, %"], rows)


def filling(grille: Grille, faded: Grille, hands: dict[str, list[Shift]]) -> None:
    """On HVAC, each operator's cycle is marked in turn, and only the other operators' are scored."""
    rows, shifts = [], {"as filmed": grille.joined(OPERATORS), "cuts faded": faded.joined(OPERATORS)}
    for name, shift in (shifts | {"a shift": grille.shift(OPERATORS, 3, 3)}).items():
        signal, scores = shift.signal(), {"all": [], LEFT_OUT: []}
        for person in OPERATORS:
            own = shift.whole_cycles(person)
            found = fill_in([signal], shift.rows(own[-1]), shift.rows(own[-1]))
            scores["all"].append(
                fill_scores(shift, found, own[-1], [at for at in shift.whole_cycles() if at not in own])
            )
            if person != LEFT_OUT:
                scores[LEFT_OUT].append(fill_scores(shift, found, own[-1], shift.whole_cycles(LEFT_OUT)))
        rows += [[f"HVAC, {name}, scored on {who}", *np.mean(own, axis=0)] for who, own in scores.items()]
    for name, own in hands.items():
        alone = [scores for one in own for scores in hand_scores(hands_shift([one]), 1)]
        rows.append([f"{name}, each alone", *np.mean(alone, axis=0)])
        for count in (1, 4):
            rows.append([f"{name}, joined, {count} marked", *np.mean(hand_scores(hands_shift(own), count), axis=0)])
    header = ["recording", "accuracy", "F1@50", "error of a step, s", "from the shares, s"]
    table(
        header, [[name, f"{a:.1f}", f"{f1:.1f}", f"{ours:.2f}", f"{theirs:.2f}"] for name, a, f1, ours, theirs in rows]
    )


def hand_scores(shift: Shift, count: int) -> list[list[float]]:
    """With the third, the fourth and the fifth cycle marked in turn, and every tenth after it, up to `count`."""
    signal, whole, scores = shift.signal(), shift.whole_cycles(), []
    for first in range(2, 5):
        marked = whole[first::10][:count]
        found = fill_in([signal], shift.rows(marked[0]), [row for at in marked for row in shift.rows(at)])
        scores.append(fill_scores(shift, found, marked[0], [at for at in whole if at not in whole[first::10]]))
    return scores


def matcher_of(grille: Grille, experts: list[str]) -> Matcher:
    first, *others = cycles = [grille.cycle[name] for name in experts]
    ticks = [[np.flatnonzero(own.labels == step) for step in range(len(grille.names))] for own in cycles]
    takes = [tied(own.blocks, zip(its, ticks[0], strict=True)) for own, its in zip(others, ticks[1:], strict=True)]
    seconds = np.median([np.bincount(own.labels) / own.rate for own in cycles], axis=0)
    entries = [
        StepEntry(name=row.label, frames=[(row.start_s, row.end_s)], seconds=own)
        for row, own in zip(grille.joined(experts[:1]).rows(1), seconds, strict=True)
    ]
    return Matcher(list(numbered_steps(entries)), [Take(first.blocks, np.arange(first.frames)), *takes], [])


def alert_scores(grille: Grille, matcher: Matcher, person: str) -> list[int]:
    """A whole cycle, one without each step in turn, and a whole one again.

    Return the skips that were alerted in time, and late, the false alerts, and the skipped steps that were announced.
    """
    steps = list(range(len(grille.names)))
    orders = [steps, *(steps[:cut] + steps[cut + 1 :] for cut in steps), steps]
    shift = joined([grille.in_order(person, order, at) for at, order in enumerate(orders)])
    aligner, announcer, alerts, announced = LiveAligner(matcher), Announcer(len(steps)), [], set()
    for tick in range(shift.frames):
        features = {name: values[[max(0, tick - 1)]] for name, values in shift.blocks.items()}
        if aligner.step(features, np.zeros(0, bool))[0] >= 0:
            before = announcer.current
            alerts += [(tick, *fault) for fault in announcer.step(aligner.belief)]
            if announcer.current != before:
                announced.add((shift.cycles[tick], announcer.current))
    in_time = late = 0
    for cut in steps:
        after = np.flatnonzero(
            (shift.cycles == cut + 1 + (cut == steps[-1])) & (shift.labels == (cut + 1) % len(steps))
        )
        ticks = [
            tick for tick, *fault in alerts if fault == ["skipped", cut] and 0 <= tick - after[0] < len(after) + 50
        ]
        in_time, late = in_time + any(tick <= after[-1] for tick in ticks), late + (min(ticks, default=0) > after[-1])
    return [in_time, late, len(alerts) - in_time - late, sum((cut + 1, cut) in announced for cut in steps)]


def alerts(grille: Grille) -> None:
    rows = []
    for count in (1, 3):
        for at, person in enumerate(OPERATORS):
            experts = [OPERATORS[(at + by) % len(OPERATORS)] for by in range(1, count + 1)]
            rows.append(["+".join(experts), person, *alert_scores(grille, matcher_of(grille, experts), person)])
    header = ["of 9 skips, in time", "up to 10 s late", "false alerts in 11 cycles", "skipped steps announced"]
    table(["built from", "following", *header], rows)


def speed(shared: Path, work: Path, lengths_s: list[int]) -> None:
    """An HVAC video, enlarged to 1080p at 30 frames a second. Give a --work and a cache that are empty."""
    frames, rows = frames_of(shared / "data/steps/hvac-grille/media/O1.mp4"), []
    for seconds in lengths_s:
        with av.open(path := work / f"{seconds} s.mp4", "w") as video:
            stream = video.add_stream("libx264", 30, options={"preset": "ultrafast", "crf": "28"})
            stream.width, stream.height = 1920, 1080
            for at in range(30 * seconds):
                if at % 6 == 0:
                    frame = av.VideoFrame.from_ndarray(frames[at // 6 % len(frames)]).reformat(1920, 1080, "yuv420p")
                frame.pts, frame.time_base = at, Fraction(1, 30)
                video.mux(stream.encode(frame))
            video.mux(stream.encode())
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        wall_s, peak_gb = timed(["cycles", path, "--out", path.with_suffix(".csv")], path.with_suffix(".log"))
        cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        rows.append([seconds, f"{wall_s:.0f}", f"{cpu_s:.1f}", f"{peak_gb:.2f}"])
    table(["video, s", "wall, s", "CPU, s", "peak, GB"], rows)


def main() -> None:
    parser = parser_for(__doc__, "station")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seconds", nargs="+", type=int, default=[60, 3600], help="the lengths of the timed videos")
    options = parser.parse_args()
    shared, parts = required(options.shared / "data/steps").parents[1], set(options.parts)
    options.work.mkdir(parents=True, exist_ok=True)
    grille = Grille(shared, options.work) if parts - {"speed"} else None
    hands = {
        f"MTM-1, {part}": [*hand_recordings(shared, part).values()]
        for part in ("train", "test")
        if parts & {"cycles", "filling"}
    }
    runs = {
        "cycles": lambda: cycles(grille, hands),
        "filling": lambda: filling(grille, Grille(shared, options.work, faded=True), hands),
        "alerts": lambda: alerts(grille),
        "speed": lambda: speed(shared, options.work, options.seconds),
    }
    for name in (name for name in PARTS if name in parts):
        runs[name]()


if __name__ == "__main__":
    main()
