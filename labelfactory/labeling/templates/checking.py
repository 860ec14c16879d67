"""What is wrong with a set of templates, in sentences."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import PurePosixPath

import numpy as np
from PIL import Image

from labelfactory.labeling.deciding.classifier import PartClassifier
from labelfactory.labeling.templates.folder import LOOK_ALIKE_FOLDER, Crop, Templates
from labelfactory.run.plan import LOOK_ALIKE, TemplateEmbeddings

_TINY_SIDE = 12
_FEW_CROPS = 5
_COMPARED_SIDE = 24
# In grey levels: the mean difference under which two crops of one shape are the same picture.
_SAME_PICTURE = 3
_CONFUSED_SHARE = 0.15


@dataclass(frozen=True)
class TemplateFinding:
    # odd, tiny, duplicate, few, confused or unread.
    kind: str
    message: str


def check_templates(
    templates: Templates, class_names: Sequence[str], examples: TemplateEmbeddings, unsaved: Collection[str] = ()
) -> list[TemplateFinding]:
    """`examples` are the templates' embeddings, whose class ids are positions in `class_names`.

    `unsaved` names the crops that were cut from labels in memory, so that the user has no file to move or replace.
    """
    names = dict(enumerate(class_names)) | {LOOK_ALIKE: LOOK_ALIKE_FOLDER}
    groups = templates.given.classes | {LOOK_ALIKE_FOLDER: templates.look_alikes}
    classifier = PartClassifier(examples)
    # Each crop that is left out, and the class that it is nearest to.
    odd = {
        (names[examples.class_ids[row]], examples.digests[row]): names[
            classifier.guess(examples.embeddings[[row], 0])[0]
        ]
        for row in np.flatnonzero(~examples.usable)
    }
    findings = [
        TemplateFinding("unread", f"{name} is in a format that is not read, so it is left out. Save it as PNG or JPEG.")
        for name in templates.unread
    ]
    for name, crops in groups.items():
        for crop in crops:
            if nearest := odd.get((name, crop.digest)):
                findings.append(TemplateFinding("odd", _about_odd(crop, name, nearest, crop.name in unsaved)))
            if min(crop.size) < _TINY_SIDE and crop.name not in unsaved:
                findings.append(
                    TemplateFinding(
                        "tiny",
                        f"{crop.name} is only {crop.size[0]} x {crop.size[1]} px. Cut it from the full-size frame.",
                    )
                )
        if len(crops) < _FEW_CROPS and name != LOOK_ALIKE_FOLDER:
            noun, verb = ("boxes", "Label") if all(crop.name in unsaved for crop in crops) else ("crops", "Add")
            message = (
                f"{name} has only {len(crops)} of the ten or so {noun} that it needs. {verb} more, in varied poses."
            )
            findings.append(TemplateFinding("few", message))
    saved = [crop for crop in templates.crops if crop.name not in unsaved]
    return findings + (_duplicates(saved) if saved else []) + _confusions(examples, classifier, names, bool(saved))


def _about_odd(crop: Crop, name: str, nearest: str, is_unsaved: bool) -> str:
    if is_unsaved:
        # A cut crop is called after its source, with a fingerprint at the end.
        source = PurePosixPath(crop.name).stem.rpartition("-")[0]
        nearer = f", and more like {nearest}" * (nearest != name)
        return f"A box of {name} in {source} looks unlike the others{nearer}. Check that label."
    move = f"Move it if it belongs to {nearest}, which is nearer. Otherwise remove"
    return (
        f"{crop.name} looks unlike the other crops of {name}, so it is left out. "
        f"{'Remove' if nearest == name else move} it, or add more like it."
    )


def _duplicates(crops: Sequence[Crop]) -> list[TemplateFinding]:
    small = np.stack(
        [np.asarray(crop.image.resize((_COMPARED_SIDE,) * 2, Image.Resampling.BOX), np.int16).ravel() for crop in crops]
    )
    aspect, brightness = np.log([crop.size[0] / crop.size[1] for crop in crops]), small.mean(axis=1)
    findings = []
    for number, crop in enumerate(crops):
        near = (np.abs(aspect[:number] - aspect[number]) < 0.05) & (
            np.abs(brightness[:number] - brightness[number]) < _SAME_PICTURE
        )
        earlier = np.flatnonzero(near)
        same = earlier[np.abs(small[earlier] - small[number]).mean(axis=1) < _SAME_PICTURE]
        if len(same):
            findings.append(
                TemplateFinding(
                    "duplicate", f"{crop.name} repeats {crops[same[0]].name}. Replace it with another view."
                )
            )
    return findings


def _confusions(
    examples: TemplateEmbeddings, classifier: PartClassifier, names: Mapping[int, str], has_files: bool
) -> list[TemplateFinding]:
    class_ids = examples.class_ids[examples.usable]
    sizes = Counter(class_ids.tolist())
    mistakes = Counter(zip(class_ids.tolist(), classifier.held_out_guesses.tolist(), strict=True))
    findings = []
    for first, second in combinations(sorted(sizes), 2):
        wrong, total = mistakes[first, second] + mistakes[second, first], sizes[first] + sizes[second]
        if wrong >= max(2, _CONFUSED_SHARE * total):
            findings.append(
                TemplateFinding(
                    "confused",
                    f"{names[first]} and {names[second]} will be confused: "
                    f"{wrong} of their {total} crops are taken for the other. "
                    f"{'Add crops' if has_files else 'Label more frames'} that show the difference.",
                )
            )
    return findings
