"""A time study's page."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path

from labelfactory.core.arrays import spread
from labelfactory.core.files import write_atomically
from labelfactory.report.charts import Axis
from labelfactory.report.pages import render
from labelfactory.report.timelines import Timelines
from labelfactory.study.cycles import Cycle
from labelfactory.study.summary import StudySummary
from labelfactory.study.watching import RunChart, fastest_and_slowest

_DRAWN_CYCLES = 30
# A browser keeps to the times in a video's address only once. This starts both of a pair, and keeps each to its step.
_SIDE_BY_SIDE = """
for (const pair of document.querySelectorAll(".pair")) {
  const videos = [...pair.querySelectorAll("video")];
  for (const video of videos) {
    const [start, end] = video.src.split("#t=").pop().split(",").map(Number);
    video.ontimeupdate = () => video.currentTime >= end && video.pause();
    video.onplay = () => {
      if (video.currentTime < start || video.currentTime > end - 0.3) video.currentTime = start;
      for (const other of videos) if (other.paused) other.play().catch(() => {});
    };
  }
}
"""


def write_report(path: Path, summary: StudySummary, cycles: Sequence[Cycle], addresses: Mapping[str, str]) -> None:
    """`addresses` are those of the recordings' videos."""
    counted = [cycle for cycle in cycles if not cycle.left_out]
    labels = list(dict.fromkeys([*summary.overall.steps, *(label for own in counted for label in own.unmeasured)]))
    flagged = {(own.recording, own.start_s) for own in (*summary.unusual, *summary.irregular)}

    def drawn(own: list[Cycle]) -> Timelines:
        chosen = (own[at] for at in spread(len(own), _DRAWN_CYCLES))
        return Timelines.of([(f"{c.recording} at {c.start_s:.0f} s", c.rows) for c in chosen], labels)

    usual, odd = ([own for own in counted if ((own.recording, own.start_s) in flagged) == side] for side in (0, 1))
    ranked = [own.step for own in summary.variance.steps] if summary.variance else labels
    page = render(
        "study_report.html",
        study=summary,
        run=RunChart.of(counted, summary.takt_s, addresses),
        extremes=fastest_and_slowest(counted, ranked, addresses),
        has_videos=bool(addresses),
        script=_SIDE_BY_SIDE,
        script_hash=b64encode(sha256(_SIDE_BY_SIDE.encode()).digest()).decode(),
        unseen=sorted({cycle.recording for cycle in counted} - addresses.keys()),
        usual=drawn(usual),
        odd=drawn(odd),
        cycle_axis=Axis.reaching(summary.overall.cycle.max_s),
        step_axis=Axis.reaching(max(own.max_s for own in summary.overall.steps.values())),
    )
    write_atomically(path, page)
