"""ELAN's annotation format, EAF."""

from collections import defaultdict
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from labelfactory.core.errors import InputError
from labelfactory.core.steps import EVEN_SHARE, Step
from labelfactory.segmentation.tiers.tier import Notes, Tier, path_in

_UNITS_A_SECOND = {"milliseconds": 1000, "PAL-frames": 25, "NTSC-frames": 30000 / 1001}
_SHARED = "These have no times of their own, and get even shares of the span that they divide"

Span = tuple[float, float]


def read_elan(text: str, default_video: str, notes: Notes) -> dict[str, Tier]:
    root = ElementTree.fromstring(text)
    if (header := root.find("HEADER")) is None:
        raise ValueError("no header")
    video, origin = _medium_of(header, default_video, notes)
    unit = header.get("TIME_UNITS", "milliseconds")
    if unit not in _UNITS_A_SECOND or (origin and unit != "milliseconds"):
        raise InputError(f"its times are in {unit}{', with an offset' * bool(origin)}. Save it with milliseconds.")
    vocabulary = {own.get("CVE_ID"): own.findtext("CVE_VALUE") for own in root.iter("CV_ENTRY_ML")}
    times, tiers = _Times(root), {}
    for element in root.iter("TIER"):
        tier = tiers[element.attrib["TIER_ID"]] = Tier()
        for own in element.iterfind("ANNOTATION/*"):
            typed = (own.findtext("ANNOTATION_VALUE") or "").strip()
            label = typed or (vocabulary.get(own.get("CVE_REF", "")) or "").strip()
            key = own.attrib["ANNOTATION_ID"]
            if (span := times.span_of(key)) is None:
                tier.refusal = tier.refusal or f"'{label}' ({key}) has no time, and none follows from its neighbours."
                continue
            # ELAN counts from the medium's offset, and a step table from its first frame.
            start, end = ((time + origin) / _UNITS_A_SECOND[unit] for time in span)
            if not label:
                tier.notes.add("Annotations with no text are left out", f"at {start:g} s")
                continue
            tier.steps.append(Step(video, start, end, label, doubt=EVEN_SHARE * (key in times.shared)))
            if key in times.shared:
                tier.notes.add(_SHARED, f"'{label}' at {start:g} s")
    return tiers


def _medium_of(header: Element, default: str, notes: Notes) -> tuple[str, int]:
    """The first video, and its offset."""
    videos = [
        (path_in((own.get("MEDIA_URL") or own.get("RELATIVE_MEDIA_URL") or default).partition("?")[0]), own)
        for own in header.iter("MEDIA_DESCRIPTOR")
        if not own.get("MIME_TYPE", "").startswith("audio") and not own.get("EXTRACTED_FROM")
    ]
    if not videos:
        if not (name := path_in(header.get("MEDIA_FILE", ""))):
            notes.add("It links no video, so its steps get its own name", default)
        return name or default, 0
    for name, _ in videos[1:]:
        notes.add("Its steps are for its first video only, and not for", name.rpartition("/")[2])
    return videos[0][0], int(videos[0][1].get("TIME_ORIGIN") or 0)


class _Times:
    """When each annotation is, as ELAN draws it."""

    def __init__(self, root: Element) -> None:
        self._slots = {
            own.attrib["TIME_SLOT_ID"]: float(own.attrib["TIME_VALUE"])
            for own in root.iter("TIME_SLOT")
            if own.get("TIME_VALUE")
        }
        self._by_id = {own.attrib["ANNOTATION_ID"]: own for own in root.iterfind("TIER/ANNOTATION/*")}
        # For an annotation that refers to another: its place among those that do so in its tier, and their number.
        self._places: dict[str, tuple[int, int]] = {}
        # The annotations whose times are even shares.
        self.shared: set[str] = set()
        aligned, tiers = set(self._slots), {own.get("TIER_ID"): own for own in root.iter("TIER")}

        def depth(tier: Element) -> int:
            return 1 + depth(tiers[parent]) if (parent := tier.get("PARENT_REF")) in tiers else 0

        # Parents come first, since a subdivision may begin at a slot that only its parent gives a time.
        for tier in sorted(tiers.values(), key=depth):
            timed = {own.attrib["ANNOTATION_ID"]: _slots_of(own) for own in tier.iter("ALIGNABLE_ANNOTATION")}
            self._share_out(dict(timed.values()))
            self.shared |= {key for key, slots in timed.items() if not aligned.issuperset(slots)}
            for siblings in _siblings_in(tier):
                self._places |= {key: (place, len(siblings)) for place, key in enumerate(siblings)}

    def span_of(self, key: str) -> Span | None:
        own = self._by_id[key]
        if own.tag != "REF_ANNOTATION":
            start, end = map(self._slots.get, _slots_of(own))
            return None if start is None or end is None else (start, end)
        if (whole := self.span_of(parent := own.attrib["ANNOTATION_REF"])) is None:
            return None
        place, count = self._places[key]
        if count > 1 or parent in self.shared:
            self.shared.add(key)
        share = (whole[1] - whole[0]) / count
        return whole[0] + place * share, whole[0] + (place + 1) * share

    def _share_out(self, following: dict[str, str]) -> None:
        """Spread each run of unaligned slots evenly between the aligned ones at its ends."""
        for first in [slot for slot in following if slot in self._slots]:
            run = [first, following[first]]
            while run[-1] not in self._slots and run[-1] in following and len(run) <= len(following):
                run.append(following[run[-1]])
            if run[-1] in self._slots:
                times = np.linspace(self._slots[first], self._slots[run[-1]], len(run))
                self._slots.update(zip(run, times.tolist(), strict=True))


def _slots_of(annotation: Element) -> tuple[str, str]:
    return annotation.attrib["TIME_SLOT_REF1"], annotation.attrib["TIME_SLOT_REF2"]


def _siblings_in(tier: Element) -> Iterator[list[str]]:
    """The ids of the annotations that refer to each parent, in the order of their links or else of the file."""
    by_parent: dict[str, dict[str, str | None]] = defaultdict(dict)
    for own in tier.iter("REF_ANNOTATION"):
        by_parent[own.attrib["ANNOTATION_REF"]][own.attrib["ANNOTATION_ID"]] = own.get("PREVIOUS_ANNOTATION")
    for previous in by_parent.values():
        following = {before: key for key, before in previous.items() if before in previous}
        order = []
        for first in (key for key, before in previous.items() if before not in previous):
            order.append(first)
            while order[-1] in following:
                order.append(following[order[-1]])
        yield order
