"""The dataset card: what an export holds, how good it is, and where it came from."""

import re
from collections.abc import Iterable, Mapping, Sequence

import yaml

from labelfactory.core.wording import counted
from labelfactory.export.lineage import settings_of, without_paths
from labelfactory.quality.audit import Audit
from labelfactory.quality.grades import advice_on, grades_of
from labelfactory.quality.scene_table import scene_summaries, scene_table
from labelfactory.quality.statements import GIVEN_ORIGIN, OWN_ORIGIN, interval, provenance, share, statements
from labelfactory.run.decisions import Decisions
from labelfactory.run.shapes import Shapes

CARD_NAME = "DATASET_CARD.md"
CARD_OPENINGS = [f"# Dataset card\n\n{origin}" for origin in (OWN_ORIGIN, GIVEN_ORIGIN)]
_MAX_LISTED_SOURCES = 200


def dataset_card(
    decisions: Decisions,
    audit: Audit,
    holds: str,
    shapes: Shapes | None = None,
    version: str = "",
    pictures: Mapping[str, str] | None = None,
) -> str:
    """`holds` says in a sentence what the export holds. `pictures` are data URLs, by the name of their scene."""
    pictures = pictures or {}
    job, counts = decisions.job, decisions.counts
    classes = []
    for class_id, name in job.present_classes.items():
        figure = audit.by_class.get(name)
        checked = [share(figure, audit), interval(figure), figure.checked] if figure else ["", "", 0]
        classes.append([class_id, name, len(job.classes[class_id].crops), counts.by_class[name].accepted, *checked])
    sources = [[source.name, source.camera, source.digest] for source in job.sources if source.readable]
    recipe = yaml.safe_dump(settings_of(job), allow_unicode=True, sort_keys=False)
    parts = [
        "# Dataset card",
        provenance(audit),
        _scenes(decisions, audit, list(pictures)),
        *_grades(decisions, audit),
        holds + f" Its labels are those of version {version}." * bool(version),
        *filter(None, [job.pilot_notice]),
        "## Quality",
        "\n".join(f"- {line}" for line in statements(audit)),
        "The figures are for all of the run's accepted boxes, from which an export's frames are chosen.",
        _table(["id", "class", "templates", "accepted", "precision", "95% interval", "checked"], classes),
        *(_shapes(shapes, job.class_names) if shapes else []),
        "## Models",
        _table(
            ["model", "fingerprint"],
            [map(without_paths, model) for model in job.models.items()],
        ),
        "## Recipe",
        "\n".join(f"    {line}" for line in recipe.splitlines()),
        "## Sources",
        f"{counted(len(sources), 'source')}, sampled at {job.sampling_in_words}, "
        f"gave {counted(counts.total.frames, 'frame')}.",
        *filter(None, [counts.shortcuts]),
        _table(["source", "camera", "fingerprint"], sources[:_MAX_LISTED_SOURCES]),
    ]
    if len(sources) > _MAX_LISTED_SOURCES:
        parts.append(f"Only the first {_MAX_LISTED_SOURCES} are listed.")
    parts += [f"[scene {number}]: {url}" for number, url in enumerate(pictures.values(), 1)]
    return "\n\n".join(parts).encode(errors="replace").decode() + "\n"


def _scenes(decisions: Decisions, audit: Audit, pictured: Sequence[str]) -> str:
    """The pictures themselves go last, so that the card can still be read as text."""
    header, rows = scene_table(scene_summaries(decisions, audit))
    lines = _table(header, rows).split("\n")
    links = [
        f"![scene][scene {pictured.index(name) + 1}]" if name in pictured else "" for name in decisions.scenes.names
    ]
    cells = ["picture", "---", *links]
    return (
        "\n".join(f"{line} {cell} |" for line, cell in zip(lines, cells, strict=True)) if pictured else "\n".join(lines)
    )


def _grades(decisions: Decisions, audit: Audit) -> list[str]:
    if not (grades := grades_of(decisions, audit)):
        return []
    rows = [[name, own.grade, own.evidence] for name, own in grades.items()]
    return [_table(["class", "grade", "why"], rows), *map(_as_text, advice_on(grades))]


def _shapes(shapes: Shapes, class_names: Sequence[str]) -> list[str]:
    made_by = f"The model {without_paths(shapes.index.model)} made the masks from the boxes, and no audit covers them."
    return ["## Shapes", "\n".join(f"- {_as_text(line)}" for line in (made_by, *shapes.index.statements(class_names)))]


def _table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [header, ["---"] * len(header), *([_as_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _as_text(cell: object) -> str:
    """An underscore within a word marks nothing up, and names are easier to search for with it left alone."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(cell).split()))
