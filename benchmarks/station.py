"""Cycles with no labels, steps from one marked cycle, and live alerts, on long recordings made from short ones."""

import resource
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from benchmarks.edited_videos import FPS, frames_of
from benchmarks.harness import parser_for, required, table, timed
from benchmarks.shifts import IDLE, NOISE, OPERATORS, Grille, Shift, hand_recordings, hands_shift, joined
from labelfactory.core.steps import read_steps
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


def followed(grille: Grille, matcher: Matcher, person: str, orders: list) -> tuple[Shift, list, set]:
    """Return the cycles as one recording, each alert with its tick, and each step announced with its cycle."""
    shift = joined([grille.in_order(person, order, at) for at, order in enumerate(orders)])
    aligner, announcer, alerts, announced = LiveAligner(matcher), Announcer(len(grille.names)), [], set()
    for tick in range(shift.frames):
        features = {name: values[[max(0, tick - 1)]] for name, values in shift.blocks.items()}
        if aligner.step(features, np.zeros(0, bool))[0] >= 0:
            before = announcer.announced
            alerts += [(tick, *fault) for fault in announcer.step(aligner.judge.belief)]
            if announcer.announced not in (before, None):
                announced.add((shift.cycles[max(0, tick - 1)], announcer.announced))
    return shift, alerts, announced


def skip_scores(shift: Shift, alerts: list, announced: set, cuts: dict[int, int]) -> np.ndarray:
    """`cuts` gives the step that a cycle lacks.

    Return the skips that were alerted in time, and late, the false alerts, the skipped steps that were announced, and
    the steps that were done, and announced.
    """
    in_time, late, steps = 0, 0, len(shift.names)
    for cycle, cut in cuts.items():
        after = np.flatnonzero((shift.cycles == cycle + (cut == steps - 1)) & (shift.labels == (cut + 1) % steps))
        ticks = [
            tick for tick, *fault in alerts if fault == ["skipped", cut] and 0 <= tick - after[0] < len(after) + 50
        ]
        in_time, late = in_time + any(tick <= after[-1] for tick in ticks), late + (min(ticks, default=0) > after[-1])
    done = set(zip(shift.cycles, shift.labels, strict=True))
    wrong = len(announced & cuts.items())
    return np.array([in_time, late, len(alerts) - in_time - late, wrong, len(done), len(done & announced)])


def alert_scores(grille: Grille, matcher: Matcher, person: str) -> list[list]:
    steps = list(range(len(grille.names)))
    lacking = [steps[:cut] + steps[cut + 1 :] for cut in steps]
    later = skip_scores(*followed(grille, matcher, person, [steps, *lacking, steps]), dict(enumerate(steps, 1)))
    # Each is watched afresh, until the first step of the next cycle has ended.
    first = sum(
        skip_scores(*followed(grille, matcher, person, [own, [0]]), {0: cut}) for cut, own in enumerate(lacking)
    )
    faults = [("repeated", at, [*steps[: at + 2], at, *steps[at + 2 :]]) for at in (1, 3, 5)]
    faults += [("misplaced", at, [*steps[:at], at + 1, at, *steps[at + 2 :]]) for at in (1, 3, 5)]
    shift, alerts, _ = followed(grille, matcher, person, [steps, steps, *(order for *_, order in faults), [0]])
    named = {(shift.cycles[tick], *fault) for tick, *fault in alerts}
    return [later, first, [sum((cycle, *own[:2]) in named for cycle, own in enumerate(faults, 2))]]


def alerts(grille: Grille) -> None:
    rows = [], [], []
    for count in (1, 3):
        for at, person in enumerate(OPERATORS):
            experts = [OPERATORS[(at + by) % len(OPERATORS)] for by in range(1, count + 1)]
            for own, scores in zip(rows, alert_scores(grille, matcher_of(grille, experts), person), strict=True):
                own.append(["+".join(experts), person, *scores])
    for own, cycles in zip(rows, ("11 cycles", "9 first cycles"), strict=False):
        header = ["of 9 skips, in time", "up to 10 s late", f"false alerts in {cycles}", "skipped steps announced"]
        table(["built from", "following", *header, "steps done", "of those, announced"], own)
    table(["built from", "following", "of 3 repeated and 3 misplaced steps, named as such"], rows[2])


def filmed_in_hd(frames: np.ndarray, path: Path) -> Path:
    """At 1080p and 30 frames a second, as a camera would store it: every frame differs, with noise, at 8 Mbit/s."""
    noise = np.random.default_rng(0).normal(0, NOISE, (1620 + 100, 1920)).astype(np.float32)
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", 30, options={"preset": "veryfast", "g": "60"})
        stream.width, stream.height, stream.bit_rate = 1920, 1080, 8_000_000
        for at in range(6 * len(frames)):
            share = at % 6 / 6
            blend = (1 - share) * frames[at // 6] + share * frames[(at // 6 + 1) % len(frames)]
            planes = av.VideoFrame.from_ndarray(blend.astype(np.uint8)).reformat(1920, 1080, "yuv420p").to_ndarray()
            noisy = (planes + noise[37 * at % 100 :][:1620]).clip(0, 255).astype(np.uint8)
            frame = av.VideoFrame.from_ndarray(noisy, format="yuv420p")
            frame.pts, frame.time_base = at, Fraction(1, 30)
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path


def repeated(source: Path, times: int, path: Path) -> Path:
    with av.open(path, "w") as video:
        for turn in range(times):
            with av.open(source) as cycle:
                own = cycle.streams.video[0]
                stream = video.streams.video[0] if turn else video.add_stream_from_template(own)
                for packet in (packet for packet in cycle.demux(own) if packet.dts is not None):
                    packet.pts, packet.dts = (time + turn * own.duration for time in (packet.pts, packet.dts))
                    packet.stream = stream
                    video.mux(packet)
    return path


def speed(shared: Path, work: Path, lengths_s: list[int]) -> None:
    """One HVAC cycle, again and again. Give a --work and a cache that are empty."""
    frames, rows = frames_of(shared / "data/steps/hvac-grille/media/O1.mp4"), []
    cycle = work / "cycle.mp4" if (work / "cycle.mp4").exists() else filmed_in_hd(frames, work / "cycle.mp4")
    for seconds in lengths_s:
        times = -(-seconds * FPS // len(frames))
        path = repeated(cycle, times, work / f"{seconds} s.mp4")
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        wall_s, peak_gb = timed(["cycles", path, "--out", path.with_suffix(".csv")], path.with_suffix(".log"))
        cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        found = len(read_steps(path.with_suffix(".csv")))
        rows.append(
            [
                f"{times * len(frames) / FPS:.0f}",
                f"{found} of {times}",
                f"{wall_s:.0f}",
                f"{cpu_s:.0f}",
                f"{peak_gb:.2f}",
            ]
        )
    table(["video, s", "cycles", "wall, s", "CPU, s", "peak, GB"], rows)


def main() -> None:
    parser = parser_for(__doc__, "station")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seconds", nargs="+", type=int, default=[600, 3600], help="the lengths of the timed videos")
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
