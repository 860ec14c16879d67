"""Which spans are held out for validation."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from labelfactory.actions.landmarks import Landmarks
from labelfactory.actions.recordings import Span

_SHARE = 0.2


def split_spans(
    spans: Sequence[Span], recordings: Sequence[Landmarks], seed: int
) -> tuple[list[Span], list[Span], str]:
    """Return those to train on, those held out, and a sentence on how. Training keeps some of every label."""
    # Copies of a recording, and other spellings of its name, go by the first name that it has.
    digests, firsts = [own.digest for own in recordings], dict[str, str]()
    videos = [firsts.setdefault(digests[span.recording], span.step.video) for span in spans]
    subjects = [] if _copies_disagree(spans, digests) else [span.step.subject for span in spans]
    for unit, keys in (("subject", subjects), ("recording", videos)):
        if keys and all(keys) and (held := _whole_units(spans, keys, seed)):
            parts = [[span for span, key in zip(spans, keys, strict=True) if (key in held) == side] for side in (0, 1)]
            return parts[0], parts[1], f"Held out by {unit}: {len(held)} of {len(set(keys))}."
    by_label = defaultdict(list)
    for span in sorted(spans, key=lambda span: (span.recording, span.start)):
        by_label[span.step.label].append(span)
    last = {span for own in by_label.values() for span in own[len(own) - int(_SHARE * len(own) + 0.6) :]}
    how = "Only the last spans of each label could be held out, and no whole recording, so the score is optimistic."
    return [span for span in spans if span not in last], [span for span in spans if span in last], how


def _copies_disagree(spans: Sequence[Span], digests: Sequence[str]) -> bool:
    """Whether copies of a recording name different subjects, so that holding one out would leave its footage in."""
    subjects = defaultdict(set)
    for span in spans:
        subjects[span.recording].add(span.step.subject)
    distinct = {(digests[at], frozenset(own)) for at, own in subjects.items()}
    return len(distinct) > len({digest for digest, _ in distinct})


def _whole_units(spans: Sequence[Span], keys: Sequence[str], seed: int) -> set[str]:
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    for span, key in zip(spans, keys, strict=True):
        labels[key][span.step.label] += 1
    left, held, taken = Counter(span.step.label for span in spans), set(), 0
    for key in np.random.default_rng(seed).permutation(sorted(labels)).tolist():
        size = labels[key].total()
        comes_nearer = not taken or taken + size / 2 <= _SHARE * len(spans)
        if (
            comes_nearer
            and 2 * (taken + size) <= len(spans)
            and all(left[label] > n for label, n in labels[key].items())
        ):
            held.add(key)
            left -= labels[key]
            taken += size
    return held
