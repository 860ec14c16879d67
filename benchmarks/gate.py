"""How often the release gate calls an equal model worse, and catches a loss, on simulated correlated frames."""

from dataclasses import dataclass

import numpy as np

from benchmarks.harness import parser_for, table
from labelfactory.quality.gate import PairedCounts, differences_of

F1 = 0.9
# So many of a part's or a ghost's frames go as its track does, and the rest by themselves.
STEADY_SHARE = 0.8


@dataclass(frozen=True)
class Footage:
    scenes: int
    # In each scene.
    frames: int
    parts: int
    # Between frames, and how long a part stays in view. Photos have no times.
    step_s: float | None
    track_frames: int

    @property
    def boxes(self) -> int:
        return self.scenes * self.frames * self.parts


FOOTAGES = {
    "photos, each of other parts": Footage(1, 100, 5, None, 1),
    "photos in bursts of 5": Footage(1, 100, 5, None, 5),
    "video, a frame every 10 s": Footage(1, 100, 5, 10, 1),
    "video at 2 fps, parts in view for 3 s": Footage(1, 100, 5, 0.5, 6),
    "the same, in 4 scenes": Footage(4, 25, 5, 0.5, 6),
    "video at 2 fps, parts in view for 10 s": Footage(1, 100, 5, 0.5, 20),
    "the same, 4 scenes of 4 minutes": Footage(4, 480, 5, 0.5, 20),
    "the same, 12 scenes of 1 minute": Footage(12, 120, 5, 0.5, 20),
    "video at 25 fps, parts in view for 4 s, 3 scenes of 1 minute": Footage(3, 1500, 3, 0.04, 100),
}


def draws(tracks: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A number from 0 to 1 for each part on each frame, which is mostly that of its track."""
    steady = random.random(tracks.max() + 1)[tracks]
    return np.where(random.random(tracks.shape) < STEADY_SHARE, steady, random.random(tracks.shape))


def simulated(footage: Footage, loss: float, random: np.random.Generator, scene: int | None = None) -> PairedCounts:
    """Each model misses parts and sees ghosts. Half of the tracks are as hard for one as for the other."""
    count = footage.scenes * footage.frames
    scenes = np.arange(count) // footage.frames
    begins = random.random((count, footage.parts)) < 1 / footage.track_frames
    begins[:: footage.frames] = True
    tracks = begins.T.cumsum().reshape(footage.parts, count).T
    wrong = np.zeros((2, 2, count))
    for kind in range(2):
        common, is_common = draws(tracks, random), (random.random(tracks.max() + 1) < 0.5)[tracks]
        for model, share in enumerate([1 - F1 + loss * (scenes == scene if scene is not None else 1), 1 - F1]):
            own = np.where(is_common, common, draws(tracks, random))
            wrong[model, kind] = (own < np.reshape(share, (-1, 1))).sum(axis=1)
    columns = [own for missed, ghosts in wrong for own in (footage.parts - missed, 2 * footage.parts - missed + ghosts)]
    times = np.arange(count) * (footage.step_s or np.nan)
    return PairedCounts(np.column_stack(columns)[:, None], np.ones(count, bool), scenes, times, scenes)


def frame_by_frame(paired: PairedCounts) -> PairedCounts:
    """The same frames, passed off as unrelated photos."""
    alone = np.arange(len(paired.places))
    return PairedCounts(paired.counts, paired.has_parts, alone, alone * np.nan, paired.scenes)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    random, rows = np.random.default_rng(options.seed), []

    def shares(footage: Footage, loss: float, scene: int | None = None, view=lambda paired: paired) -> list[str]:
        results = [differences_of(view(simulated(footage, loss, random, scene)), []) for _ in range(options.trials)]
        outcomes = [(own.verdict == "worse", own.verdict != "worse" and own.overall.too_small) for own in results]
        return [f"{share:.1%}" for share in np.mean(outcomes, axis=0)]

    for name, footage in FOOTAGES.items():
        naive, one_scene = shares(footage, 0, view=frame_by_frame), shares(footage, 0.3, 0)
        rows.append([name, f"{footage.boxes:,}", shares(footage, 0)[0], naive[0], *shares(footage, 0.05), one_scene[0]])
    equal, loss = ["equal: called worse", "the same, by single frames"], ["loss of .05: caught", "or called too small"]
    table(["footage", "boxes", *equal, *loss, "loss of .3 in one scene: caught"], rows)


if __name__ == "__main__":
    main()
