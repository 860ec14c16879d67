"""A live count on loopback through a simulated day with ten outages: its memory, and its account of the time.

The stream, its decoding, the counting and the files are real. The clock moves on by a second with each frame.
"""

import shutil
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import psutil
from simulated_day import LINE, LOOP, bar_detector, camera_with_outages

import labelfactory as lf
from benchmarks.harness import parser_for, table

# Summer time ends there in the night that follows.
BEGAN, ZONE = datetime(2026, 10, 24, 12, tzinfo=UTC), "Europe/Berlin"
OUTAGES_S = (10, 20, 30, 60, 120, 300, 600, 1200, 2400, 5400)
# The count is stopped in the outage of this number, and started again.
RESTART = 7


def stretches_of(seconds: int) -> list[range]:
    """The seconds in which the camera sends frames."""
    lengths = np.random.default_rng(0).permutation(OUTAGES_S) * seconds // 86_400 // LOOP * LOOP + LOOP
    begins = (np.arange(1, len(lengths) + 1) * seconds // (len(lengths) + 1) // LOOP * LOOP).tolist()
    return [range(*own) for own in zip([0, *(begins + lengths).tolist()], [*begins, seconds], strict=True)]


def main() -> None:
    parser = parser_for(__doc__, "live-day")
    parser.add_argument("--hours", type=float, default=24)
    options = parser.parse_args()
    shutil.rmtree(out := options.work / "count", ignore_errors=True)
    stretches, model = stretches_of(round(options.hours * 3600)), bar_detector(options.work / "model")
    memory, started, notices = {}, time.process_time(), 0
    for sitting in (stretches[:RESTART], stretches[RESTART:]):
        with camera_with_outages(BEGAN, sitting) as (address, clock):
            watcher = lf.Watcher(model, address, [LINE], runtime="onnxruntime", out=out)
            for at, event in watcher.events():
                memory[int(clock.now // 3600)] = psutil.Process().memory_info().rss / 1e6
                notices += event.event == "back"
                if event.event == "lost" and (at - BEGAN).total_seconds() == sitting[-1][-1]:
                    watcher.stop()
    hours = lf.live_totals(out, time_zone=ZONE, now=BEGAN + timedelta(seconds=stretches[-1][-1]))
    totals = watcher.totals
    watched = sum(len(own) - 1 for own in stretches)
    rows = [
        ["outages", len(stretches) - 1, notices, ""],
        ["seconds watched", watched, totals.watched_s, sum(own.watched_s for own in hours)],
        ["seconds not watched", stretches[-1][-1] - watched, totals.unwatched_s, sum(own.unwatched_s for own in hours)],
        [
            "crossings",
            sum(map(len, stretches)) // LOOP,
            totals.events.total(),
            sum(own.events.total() for own in hours),
        ],
    ]
    table(["", "true", "in the totals", f"in the {len(hours)} rows by hour"], rows)
    print("MB in use at the end of each hour:", ", ".join(f"{own:.1f}" for own in memory.values()))
    print(f"{time.process_time() - started:.0f} CPU seconds.")


if __name__ == "__main__":
    main()
