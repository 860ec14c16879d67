"""Following a procedure on the HVAC videos and on rendered assemblies, with default settings."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np

from benchmarks.edited_videos import crossfaded, frames_of, in_order, labels_of, shares_of, steps_of, write_frames
from benchmarks.harness import parser_for, required, table
from labelfactory.core.steps import read_steps
from labelfactory.demo.assembly import TASKS, render_assembly
from labelfactory.demo.assembly_job import run_assembly_demo
from labelfactory.media.streams import open_stream
from labelfactory.procedure.building import build
from labelfactory.procedure.following import Follower

OPERATORS = ("O1", "O2", "O3", "O4")
DARKER = 0.6
RESULTS = ("done", "not sure", "missed")
RESULT_COLUMNS = ("cut step done", "cut step missed", "other steps done", "other steps missed")
PARTS = ("rendered", "own", "three", "one", "live", "other")
OTHER_FOOTAGE = ("asl-book.mkv", "bolt-multi-size-preview.mp4", "car-detection.mp4")


@dataclass
class Followed:
    accuracy: float
    # Each step's, from the attempt that has the best of it.
    results: np.ndarray
    slow: list[int]
    out_of_order: list[int]

    @property
    def missed(self) -> list[int]:
        return np.flatnonzero(self.results == "missed").tolist()


class Hvac:
    def __init__(self, shared: Path, work: Path) -> None:
        self.shared, self.work, self.data = shared, work, shared / "data/steps/hvac-grille"
        steps = read_steps(self.data / "labels.csv")
        self.names = list(dict.fromkeys(step.label for step in steps))
        self.truths = {name: labels_of(steps, f"{name}.mp4", self.names) for name in OPERATORS}
        self.frames = {name: frames_of(self.data / "media" / f"{name}.mp4") for name in OPERATORS}
        self.followers = {}

    def follower(self, experts: str) -> Follower:
        """`experts` is such as "O1" or "O1+O2"."""
        if experts not in self.followers:
            if not (self.work / experts / "instructions.md").exists():
                videos = [self.data / "media" / f"{name}.mp4" for name in experts.split("+")]
                build(videos, self.work / experts, self.data / "labels.csv")
            self.followers[experts] = Follower(self.work / experts, self.work / "found.csv")
        return self.followers[experts]

    def followed(self, experts: str, case: str, frames: np.ndarray, truth: np.ndarray, live: bool = False) -> Followed:
        video, follower = write_frames(self.work / "videos" / f"{case}.mp4", frames), self.follower(experts)
        check = follower.follow_live(open_stream(str(video))[1], video.name, id) if live else follower.follow(video)
        if not check.attempts:
            return Followed(0, np.full(len(self.names), "no match"), [], [])
        found = labels_of(read_steps(self.work / "found.csv"), video.name, self.names, len(truth))
        by_step = list(zip(*(attempt.steps for attempt in check.attempts), strict=True))
        results = [min((step.result for step in own), key=RESULTS.index) for own in by_step]
        flagged = (
            [at for at, own in enumerate(by_step) if any(getattr(step, flag) for step in own)]
            for flag in ("slow", "out_of_order")
        )
        return Followed(np.mean(found == truth), np.array(results), *flagged)

    def edited(self, experts: str, operator: str, order: list[int], live: bool = False) -> Followed:
        frames, truth = in_order(self.frames[operator], self.truths[operator], order)
        return self.followed(experts, f"{operator} as {''.join(map(str, order))}", frames, truth, live)

    def own_video(self) -> None:
        rows = []
        for name, truth in self.truths.items():
            dark, results, steps = (self.frames[name] * DARKER).astype(np.uint8), [], len(self.names)
            for cut in range(steps):
                slow = (cut + 3) % steps
                kept = np.repeat(np.arange(len(truth)), (truth != cut) * (1 + (truth == slow)))
                case = name, f"{name} dark without {cut}", dark[kept], truth[kept]
                found, live = self.followed(*case), self.followed(*case, live=True).accuracy if cut == 4 else np.nan
                results.append([found.accuracy, found.missed == [cut], found.slow == [slow], live])
            accuracy, named, slow, live = np.transpose(results)
            faded = self.followed(name, f"{name} dark faded", crossfaded(dark, truth), truth).accuracy
            back = self.followed(name, f"{name} backwards", self.frames[name][::-1], truth[::-1])
            shares = map(percent, (accuracy.mean(), accuracy.min(), faded, np.nanmean(live)))
            rows.append(
                [
                    name,
                    *shares,
                    *(f"{count:.0f} of {steps}" for count in (named.sum(), slow.sum(), len(back.out_of_order))),
                ]
            )
        header = [
            "accuracy",
            "worst copy",
            "scene changes faded",
            "live",
            "removed step reported",
            "slow step reported",
            "backwards: out of order",
        ]
        table(["own video", *header], rows)

    def across_operators(self, pairs: list[tuple[str, str]], title: str) -> None:
        """Each pair is the operators that a procedure is built from, and the one that it follows."""
        steps, rows = list(range(len(self.names))), defaultdict(list)
        for experts, other in pairs:
            whole, live = (self.edited(experts, other, steps, live) for live in (False, True))
            truth, shares = self.truths[other], np.mean([shares_of(self.truths[own]) for own in experts.split("+")], 0)
            cuts = [self.edited(experts, other, steps[:cut] + steps[cut + 1 :]) for cut in steps]
            rows[other].append(
                [
                    whole.accuracy,
                    np.mean(steps_of(shares, len(truth)) == truth),
                    live.accuracy,
                    np.mean(whole.results == "done"),
                    np.mean([own.accuracy for own in cuts]),
                    *results_of(cuts),
                ]
            )
        header = ["accuracy", "baseline", "live", "steps done", "one step cut: accuracy", *RESULT_COLUMNS]
        table([title, *header], with_mean(rows))

    def live_and_swapped(self, pairs: list[tuple[str, str]]) -> None:
        steps, rows = list(range(len(self.names))), defaultdict(list)
        for experts, other in pairs:
            cuts, swaps = [self.edited(experts, other, steps[:at] + steps[at + 1 :], True) for at in steps], []
            for at in steps[:-1]:
                found = self.edited(experts, other, [*steps[:at], at + 1, at, *steps[at + 2 :]])
                is_reported = {at, at + 1} <= set(found.out_of_order)
                swaps.append([is_reported, not found.out_of_order and all(found.results[at : at + 2] == "done")])
            rows[other].append([np.mean([own.accuracy for own in cuts]), *results_of(cuts), *np.mean(swaps, axis=0)])
        header = ["live, one step cut: accuracy", *RESULT_COLUMNS, "swap reported", "swap passed as done in order"]
        table(["following", *header], with_mean(rows))

    def other_footage(self) -> None:
        videos = [self.shared / "data/clips" / name for name in OTHER_FOOTAGE]
        videos += [
            write_frames(self.work / "videos" / f"{name} still.mp4", self.frames[name][[40] * 150])
            for name in OPERATORS[:2]
        ]
        refused = [
            [own.name, sum(not self.follower(name).follow(own).attempts for name in OPERATORS)] for own in videos
        ]
        table(["footage", f"no match, of {len(OPERATORS)} procedures"], refused)


def results_of(cuts: list[Followed]) -> list[float]:
    """The shares for `RESULT_COLUMNS`. Each copy lacks the step of its own position."""
    results, is_cut = np.array([own.results for own in cuts]), np.eye(len(cuts), dtype=bool)
    return [np.mean(results[rows] == result) for rows in (is_cut, ~is_cut) for result in ("done", "missed")]


def with_mean(rows: dict[str, list]) -> list[list]:
    means = {name: np.mean(own, axis=0) for name, own in sorted(rows.items())}
    return [[name, *map(percent, own)] for name, own in (means | {"mean": np.mean([*means.values()], 0)}).items()]


def rendered(work: Path, takes: int = 6) -> None:
    """Each take swaps two of the middle steps, and lacks one tool."""
    drafted, _ = run_assembly_demo(work)
    table(["drafted step", "objects"], [[step.name, ", ".join(step.objects)] for step in drafted.procedure.steps])
    follower, rows = Follower(work / "assembly/procedure", work / "found.csv"), []
    for seed in range(1, takes + 1):
        order, first, tool = list(range(len(TASKS))), 2 + seed % 2, ("screwdriver", "wrench")[seed % 3 > 0]
        order[first : first + 2] = first + 1, first
        if not (video := work / "videos" / f"take {seed}.mp4").exists():
            render_assembly(video, [TASKS[at] for at in order], {tool}, seed)
        steps = [step for attempt in follower.follow(video).attempts for step in attempt.steps]
        reported = ", ".join(f"{step.number} {deviation}" for step in steps for deviation in step.deviations)
        rows.append([seed, f"{first + 1} and {first + 2}", tool, reported])
    table(["take", "swapped", "lacking", "reported"], rows)


def percent(share: float) -> str:
    return f"{100 * share:.1f}"


def main() -> None:
    parser = parser_for(__doc__, "procedures")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    if "rendered" in options.parts:
        rendered(options.work)
    required(options.shared / "data/steps")
    hvac = Hvac(options.shared, options.work)
    from_three = [("+".join(own for own in OPERATORS if own != other), other) for other in OPERATORS]
    parts = {
        "own": hvac.own_video,
        "three": lambda: hvac.across_operators(from_three, "built from the other three, following"),
        "one": lambda: hvac.across_operators(list(permutations(OPERATORS, 2)), "built from one other, following"),
        "live": lambda: hvac.live_and_swapped(from_three),
        "other": hvac.other_footage,
    }
    for name in (name for name in parts if name in options.parts):
        parts[name]()


if __name__ == "__main__":
    main()
