"""Made-up landmarks of three actions, whose labels are known."""

import csv

import numpy as np

ACTIONS = ("wave", "pinch", "=rest <b>")
_FINGERS = np.radians([-60, -20, 0, 20, 40])


def hand_doing(action, times, random):
    """Return (times, 21, 3)."""
    swing = np.sin(2 * np.pi * 1.5 * times + random.uniform(0, 6))[:, None, None]
    angles = _FINGERS[:, None] + (action == "pinch") * 0.3 * (1 + swing) * np.array([1, -1, 0, 0, 0])[:, None]
    reach = np.array([0.08, 0.11, 0.13, 0.15]) * np.ones_like(angles)
    joints = np.stack([reach * np.sin(angles), -reach * np.cos(angles), 0 * reach], axis=3).reshape(len(times), 20, 3)
    wrist = np.array([0.5, 0.6, 0]) + (action == "wave") * swing * [0.08, 0, 0]
    return (
        np.concatenate([np.zeros((len(times), 1, 3)), joints], axis=1)
        + wrist
        + random.normal(0, 0.001, (len(times), 21, 3))
    )


def recording(seed, fps=20, hands=1, spans=9):
    """Return the points, and each span's start, end and label. Some spans are short, and the hand flickers."""
    random, parts, rows, start = np.random.default_rng(seed), [], [], 0
    for number in range(spans):
        action, frames = ACTIONS[(number + seed) % 3], round(random.uniform(0.6, 2) * fps)
        parts.append(hand_doing(action, np.arange(frames) / fps, random))
        rows.append((start / fps, (start + frames) / fps, action))
        start += frames
    points = np.full((start, hands, 21, 3), np.nan, np.float32)
    points[:, -1] = np.concatenate(parts)
    points[random.random(start) < 0.03] = np.nan
    return points, rows


def write_recordings(folder, table, seeds, rates=(20,), hands=1):
    folder.mkdir(parents=True, exist_ok=True)
    with table.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["video", "start_s", "end_s", "label", "subject"])
        for seed in seeds:
            fps = rates[seed % len(rates)]
            points, rows = recording(seed, fps, hands)
            np.savez(folder / f"take {seed}.npz", points=points, fps=fps)
            writer.writerows([f"take {seed}.mp4", *row, f"person {seed % 4}"] for row in rows)
    return table
