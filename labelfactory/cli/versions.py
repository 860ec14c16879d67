"""`versions`."""

import json
from collections import Counter

from labelfactory.cli.options import AsJson, RunFolder


def versions(run: RunFolder, as_json: AsJson = False) -> None:
    """List the datasets that a run has published. RUN@VERSION stands for one wherever a run is only read.

    Example: labelfactory versions runs/line3
    """
    from labelfactory.cli.console import say, show, show_table
    from labelfactory.pipeline.versions import list_versions, open_run

    listed = list_versions(opened := open_run(run))
    for path in opened.versions.damaged():
        say(f"{path} is damaged, and is not listed. Restore it from a copy.")
    if as_json:
        print(json.dumps([version.model_dump(mode="json") for version in listed], indent=1))
    elif not listed:
        show(f"{run} has published no dataset yet. Finish its `expand`, or if `detect` made it, review it first.")
    else:
        rows = [
            (
                own.version,
                f"{own.at.astimezone():%Y-%m-%d %H:%M}",
                own.train,
                own.val,
                own.boxes,
                _in_brief(own.grades),
                own.cause,
            )
            for own in listed
        ]
        show_table(("version", "time", "train", "val", "boxes", "grades", "cause"), rows)


def _in_brief(grades: dict[str, str]) -> str:
    return ", ".join(f"{count} {grade}" for grade, count in Counter(grades.values()).most_common())
