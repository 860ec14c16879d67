"""The speed of `recognize`, and landmarks found with and without a hand's crop. Run nothing else meanwhile."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.edited_videos import frames_of
from benchmarks.harness import parser_for, required, table
from labelfactory.actions.hands.tracking import BoxSearch, HandTracker, PalmSearch
from labelfactory.actions.training import train_actions
from labelfactory.core.boxes import Boxes
from labelfactory.models.hand_networks import HandNetworks, Square
from labelfactory.tracking.points import by_optical_flow

LARGE = ((1280, 720), (1920, 1080), (3840, 2160))
WAYS = ("palm detector on the whole frame", "palm detector on closer views too (default)", "crop from a box")


class WholeFrame:
    """The plain way: the palm detector sees all of the frame, and nothing else."""

    def __init__(self, networks: HandNetworks) -> None:
        self.networks = networks

    def squares(self, frame: np.ndarray, tracked: np.ndarray) -> list[Square]:
        size = np.array(frame.shape[1::-1])
        return self.networks.find_palms(frame, Square(size / 2, float(size.max())))


def shares_found(networks: HandNetworks, videos: list) -> list[str]:
    """Each video is its rate and its frames, each with its hands' boxes."""
    found = defaultdict(list)
    for rate, boxed_frames in videos:
        now = {}
        searches = (
            WholeFrame(networks),
            PalmSearch(networks),
            BoxSearch(networks, lambda _, now=now: Boxes(now["boxes"])),
        )
        trackers = [HandTracker(networks, search, by_optical_flow) for search in searches]
        for number, (frame, now["boxes"]) in enumerate(boxed_frames):
            for way, hand_tracker in zip(WAYS, trackers, strict=True):
                hands = [hand.points[:, :2] for hand in hand_tracker.step(frame, number / rate)]
                for box in now["boxes"]:
                    inside = [((box[:2] <= own) & (own <= box[2:])).all(axis=1).mean() for own in hands]
                    found[way].append(max(inside, default=0) >= 0.8)
    return [f"{100 * np.mean(found[way]):.1f}" for way in WAYS]


def labelled_videos(data: Path) -> list:
    truth, boxes = json.loads((data / "truth.json").read_text()), defaultdict(list)
    positions = {image["id"]: (image["file_name"], image["frame_index"]) for image in truth["images"]}
    for box in truth["annotations"]:
        left, top, width, height = box["bbox"]
        boxes[positions[box["image_id"]]].append(np.array([left, top, left + width, top + height]))
    videos = sorted((data / "media").iterdir())
    return [(3, [(own, boxes[path.name, at]) for at, own in enumerate(frames_of(path))]) for path in videos]


def boxed(networks: HandNetworks, clip: Path) -> list:
    """With boxes around the landmarks that are found at the clip's own size."""
    hand_tracker, frames = HandTracker(networks, PalmSearch(networks), by_optical_flow), []
    for number, frame in enumerate(frames_of(clip)):
        hands = [hand.points[:, :2] for hand in hand_tracker.step(frame, number / 30)]
        frames.append((frame, [np.array([*own.min(axis=0) - 10, *own.max(axis=0) + 10]) for own in hands]))
    return frames


def pasted(frames: list, size: tuple[int, int]):
    left, top = (size[0] - 640) * 2 // 3, (size[1] - 480) // 3
    for frame, boxes in frames:
        large = np.full((size[1], size[0], 3), 128, np.uint8)
        large[top : top + 480, left : left + 640] = frame
        yield large, [np.add(box, (left, top) * 2) for box in boxes]


def frames_a_second(model: Path, clip: Path) -> str:
    done = subprocess.run(
        [sys.executable, "-m", "labelfactory", "recognize", model, clip], capture_output=True, check=True
    )
    return re.search(r"at (\d+) a second", done.stderr.decode())[1]


def main() -> None:
    options = parser_for(__doc__, "hands").parse_args()
    clips = sorted(required(options.shared / "data/clips").glob("asl-*.mkv"))
    data, model = options.shared / "data/hands/handwash", options.work / "model"
    if not (model / "card.json").exists():
        train_actions(data / "landmarks", data / "train.csv", model)
    table(["clip", "`recognize`, frames a second"], [[clip.name, frames_a_second(model, clip)] for clip in clips])
    networks = HandNetworks()
    rows = [
        ["hands-video, 800 x 600", *shares_found(networks, labelled_videos(options.shared / "data/boxes/hands-video"))]
    ]
    signing = [boxed(networks, clip) for clip in clips]
    for size in LARGE:
        videos = [(30, pasted(frames, size)) for frames in signing]
        rows.append([f"signing clips within {size[0]} x {size[1]}", *shares_found(networks, videos)])
    table(["hands that get landmarks, %", *WAYS], rows)


if __name__ == "__main__":
    main()
