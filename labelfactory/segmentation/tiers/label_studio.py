"""Label Studio's exports, JSON and JSON-MIN."""

import base64
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

from labelfactory.core.errors import InputError
from labelfactory.core.steps import Step
from labelfactory.core.times import parse_rate
from labelfactory.media.video import VIDEO_SUFFIXES
from labelfactory.segmentation.tiers.tier import Notes, Tier, path_in

_RATE_KEYS = ("fps", "framerate", "frame_rate")

Json = dict[str, Any]


def read_label_studio(text: str, fps: float | None, notes: Notes) -> dict[str, Tier]:
    """A tier is a control, such as a TimelineLabels tag."""
    tiers: dict[str, Tier] = defaultdict(Tier)
    for number, task in enumerate(_tasks_in(json.loads(text)), 1):
        place, spans = f"task {task.get('id', number)}", defaultdict(list)
        for result in _results_of(task, place, notes):
            if _is_a_span(value := result.get("value") or {}):
                spans[str(result["from_name"]), result.get("to_name")].append(value)
            else:
                notes.add(
                    "Results that are no spans of time are left out", str(result.get("type") or result["from_name"])
                )
        for (name, target), values in spans.items():
            try:
                _add_steps(tiers[name], values, _video_of(task["data"], target), task["data"], fps)
            except InputError as error:
                tiers[name].refusal = tiers[name].refusal or f"{place} {error}"
    return tiers


def _tasks_in(export: Any) -> Iterator[Json]:
    """Each in the shape of the full export."""
    flat: dict[object, Json] = {}
    for number, record in enumerate(export if isinstance(export, list) else [export]):
        if isinstance(record.get("data"), dict):
            yield record
        elif isinstance(record.get("task"), dict):  # A target storage gets a file for each annotation.
            yield record["task"] | {"annotations": [record]}
        else:  # JSON-MIN has a record for each annotation, with the task's data and the controls side by side.
            results = [
                {"from_name": name, "value": value}
                for name, values in record.items()
                if isinstance(values, list)
                for value in values
                if isinstance(value, dict)
            ]
            key = record.get("id", f"#{number + 1}")
            data = {name: value for name, value in record.items() if not isinstance(value, list)}
            task = flat.setdefault(key, {"id": key, "data": data, "annotations": []})
            task["annotations"].append({"result": results, "updated_at": record.get("updated_at")})
    yield from flat.values()


def _results_of(task: Json, place: str, notes: Notes) -> list[Json]:
    given = task.get("annotations") or task.get("completions") or []
    done = [own for own in given if not own.get("was_cancelled") and not own.get("skipped")]
    if task.get("drafts"):
        notes.add("Drafts were never submitted, and are left out", place)
    if not done:
        kind = "were skipped" if given else "have only predictions" if task.get("predictions") else "have no annotation"
        notes.add(f"Tasks that {kind} are left out", place)
        return []
    chosen = max(
        done, key=lambda own: (bool(own.get("ground_truth")), own.get("updated_at") or own.get("created_at") or "")
    )
    if len(done) > 1:
        which = "the ground truth" if chosen.get("ground_truth") else "the one that was changed last"
        notes.add(f"Of several annotations, only {which} is taken", place)
    if not chosen["result"]:
        notes.add("Tasks whose annotation is empty have no rows", place)
    return list(chosen["result"])


def _is_a_span(value: Json) -> bool:
    """Spans of text and of time series have a start and an end too, and so has a choice about a region."""
    others = {"text", "startOffset", "timeserieslabels", "choices", "taxonomy", "rating", "number"}
    return ("ranges" in value or {"start", "end"} <= value.keys()) and not others & value.keys()


def _add_steps(tier: Tier, values: list[Json], video: str, data: Json, fps: float | None) -> None:
    name, ranges = video.rpartition("/")[2], set()
    for value in values:
        labels = [own.strip() for own in value.get("timelinelabels") or value.get("labels") or () if own.strip()]
        if not labels:
            tier.notes.add("Regions with no label are left out", name)
        elif len(labels) > 1:
            raise InputError(f"gives one region the labels {' and '.join(labels)}. A step has one label.")
        elif "ranges" in value:
            ranges |= {(own["start"], own["end"], labels[0]) for own in value["ranges"]}
        else:
            tier.steps.append(Step(video, float(value["start"]), float(value["end"]), labels[0]))
    if not ranges:
        return
    rate = _rate_of(data, fps, tier.notes, name)
    for first, last, label in (own for own in ranges if not 1 <= own[0] <= own[1]):
        raise InputError(f"has '{label}' from frame {first} to frame {last}. Frames count upwards from 1.")
    # Frames count from 1, and a range includes its last.
    spans = [[first - 1, last, label] for first, last, label in sorted(ranges)]
    for earlier, later in pairwise(spans):
        if earlier[1] - later[0] == 1 and later[1] - earlier[0] > 1:
            tier.notes.add("A frame that two ranges share goes to one of them", f"frame {earlier[1]} of {name}")
            earlier[1] = later[0] = max(later[0], earlier[0] + 1)
    tier.steps += [Step(video, start / rate, end / rate, label) for start, end, label in spans]


def _rate_of(data: Json, given: float | None, notes: Notes, name: str) -> float:
    stated = next((str(value) for key, value in data.items() if key.lower() in _RATE_KEYS and value), None)
    if given:
        if stated and stated not in (str(given), f"{given:g}"):
            notes.add("--fps is used, though the task's data gives another rate", f"{stated} for {name}")
        return given
    if not stated:
        raise InputError("counts frames. Give --fps: the Video tag's frameRate, which is 24 if unset.")
    notes.add("The task's data gives the rate. Pass --fps if the Video tag had another", f"{stated} for {name}")
    return float(parse_rate(stated))


def _video_of(data: Json, target: str | None) -> str:
    """The export does not say which field a tag showed, so it is known by its name or its ending."""
    paths = {key: _path_of(value) for key, value in data.items() if isinstance(value, str) and value}
    videos = {key: path for key, path in paths.items() if PurePosixPath(path).suffix.lower() in VIDEO_SUFFIXES}
    among = videos or paths
    if key := next((key for key in (target, "video", "video_url", "audio") if key in among), None):
        return among[key]
    if len(found := set(among.values())) != 1:
        raise InputError(f"does not tell which field is its video ({', '.join(among)}). Call that field 'video'.")
    return found.pop()


def _path_of(address: str) -> str:
    # Label Studio serves local files, uploads and cloud storage through addresses of its own.
    if served := re.search(r"\?(?:d|filepath)=(.*)", address):
        path = served[1]
    elif proxied := re.search(r"[?&]fileuri=([^&]*)", address):
        path = base64.urlsafe_b64decode(unquote(proxied[1]) + "==").decode()
    else:
        path = address.partition("?")[0]
    # An upload gets eight hexadecimal digits before its name, which here stand for its folder.
    return re.sub(r"(\bupload/(?:.*/)?[0-9a-f]{8})-", r"\1/", path_in(path))
