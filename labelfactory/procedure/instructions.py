"""The instructions, as a page and as Markdown, from procedure.yaml as it now stands."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from labelfactory.core.files import sole_writer
from labelfactory.procedure.document import Procedure, Work, works_of
from labelfactory.procedure.folder import ProcedureFolder
from labelfactory.procedure.pictures import Pictures
from labelfactory.procedure.signing import write_unless_edited
from labelfactory.report.pages import render

PAGE_NAME, MARKDOWN_NAME = "instructions.html", "instructions.md"


@dataclass(frozen=True)
class Written:
    procedure: Procedure
    # Each is beside its usual name, if a person has edited that file.
    page: Path
    markdown: Path


@dataclass(frozen=True)
class _Sheet:
    work: Work
    still: Path | None
    clip: Path | None
    illustration: Path | None

    @property
    def heading(self) -> str:
        words = self.work.entry.name.replace("_", " ").strip()
        return words[:1].upper() + words[1:]

    @property
    def text(self) -> str:
        """Empty where it only repeats the heading, as a draft's does."""
        return "" if self.work.entry.text.rstrip(".") == self.heading else self.work.entry.text

    @property
    def time(self) -> str:
        minutes, seconds = divmod(max(1, round(self.work.usual_s)), 60)
        return (f"{minutes} min " * bool(minutes) + f"{seconds} s" * bool(seconds)).strip() if self.work.usual_s else ""


def render_procedure(folder: Path, device: str = "auto") -> Written:
    opened = ProcedureFolder(folder, device)
    with sole_writer(folder):
        return write_instructions(opened)


def write_instructions(folder: ProcedureFolder) -> Written:
    procedure, pictures = folder.procedure, Pictures(folder)
    sheets = [
        _Sheet(w, pictures.still(w), pictures.clip(w), pictures.illustration(w)) for w in works_of(procedure.steps)
    ]
    needed = list(dict.fromkeys(name for sheet in sheets for name in sheet.work.objects))
    page = render("instructions.html", procedure=procedure, sheets=sheets, needed=needed, embedded=_embedded)
    markdown = "\n\n".join(filter(None, _markdown(procedure, sheets, needed)))
    return Written(
        procedure,
        write_unless_edited(folder.path / PAGE_NAME, page.decode()),
        write_unless_edited(folder.path / MARKDOWN_NAME, markdown),
    )


def _embedded(path: Path) -> str:
    kind = "webp" if path.suffix == ".webp" else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _markdown(procedure: Procedure, sheets: list[_Sheet], needed: list[str]) -> Iterator[str]:
    def listed(lead: str, names: list[str]) -> str:
        return f"**{lead}:** {_plain(', '.join(names))}" if names else ""

    yield f"# {_plain(procedure.title or 'Work instructions')}"
    yield listed("You need", needed)
    yield listed("Start with", procedure.start)
    for sheet in sheets:
        work = sheet.work
        yield f"{'#' * (2 + work.number.count('.'))} {work.number}. {_plain(sheet.heading)}"
        yield from map(_plain, sheet.text.splitlines())
        yield listed("Objects", work.objects)
        yield f"**Usual time:** {sheet.time}" * bool(sheet.time)
        shown = {"Picture": sheet.still, "Clip": sheet.clip, "Illustration": sheet.illustration}
        yield from (f"![{kind} of step {work.number}](pictures/{path.name})" for kind, path in shown.items() if path)
    yield listed("Finish with", procedure.stop)


def _plain(text: str) -> str:
    """A person's words stay words, and never become links, pictures or HTML."""
    return re.sub(r"[\\`*_\[\]<>#|&~$]|^[-+=]", r"\\\g<0>", " ".join(text.split()))
