"""The instructions, as a page and as Markdown, from procedure.yaml as it now stands."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from labelfactory.core.files import sole_writer
from labelfactory.procedure.document import NumberedStep, Procedure, numbered_steps
from labelfactory.procedure.folder import ProcedureFolder
from labelfactory.procedure.pictures import StepPictures
from labelfactory.procedure.signing import write_unless_edited
from labelfactory.report.pages import render

PAGE_NAME, MARKDOWN_NAME = "instructions.html", "instructions.md"


@dataclass(frozen=True)
class Instructions:
    procedure: Procedure
    # Each is beside its usual name, if a person has edited that file.
    page: Path
    markdown: Path


@dataclass(frozen=True)
class _StepPage:
    step: NumberedStep
    still: Path | None
    clip: Path | None
    illustration: Path | None

    @property
    def heading(self) -> str:
        words = self.step.entry.name.replace("_", " ").strip()
        return words[:1].upper() + words[1:]

    @property
    def text(self) -> str:
        """Empty where it only repeats the heading, as a draft's does."""
        return "" if self.step.entry.text.rstrip(".") == self.heading else self.step.entry.text

    @property
    def time(self) -> str:
        return _in_words(self.step.usual_s)


def _in_words(total_s: float) -> str:
    minutes, seconds = divmod(max(1, round(total_s)), 60)
    return (f"{minutes} min " * bool(minutes) + f"{seconds} s" * bool(seconds)).strip() if total_s else ""


def render_procedure(folder: Path, device: str = "auto") -> Instructions:
    opened = ProcedureFolder(folder, device)
    with sole_writer(folder):
        return write_instructions(opened)


def write_instructions(folder: ProcedureFolder) -> Instructions:
    procedure, pictures = folder.procedure, StepPictures(folder)
    pages = [
        _StepPage(w, pictures.still(w), pictures.clip(w), pictures.illustration(w))
        for w in numbered_steps(procedure.steps)
    ]
    needed = list(dict.fromkeys(name for page in pages for name in page.step.objects))
    time = _in_words(sum(page.step.usual_s for page in pages if "." not in page.step.number))
    html = render("instructions.html", procedure=procedure, pages=pages, needed=needed, time=time, embedded=_embedded)
    markdown = "\n\n".join(filter(None, _markdown(procedure, pages, needed)))
    return Instructions(
        procedure,
        write_unless_edited(folder.path / PAGE_NAME, html.decode()),
        write_unless_edited(folder.path / MARKDOWN_NAME, markdown),
    )


def _embedded(path: Path) -> str:
    kind = "webp" if path.suffix == ".webp" else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _markdown(procedure: Procedure, pages: list[_StepPage], needed: list[str]) -> Iterator[str]:
    def listed(lead: str, names: list[str]) -> str:
        return f"**{lead}:** {_plain(', '.join(names))}" if names else ""

    yield f"# {_plain(procedure.title or 'Work instructions')}"
    yield listed("You need", needed)
    yield listed("Start with", procedure.start)
    for page in pages:
        step = page.step
        yield f"{'#' * (2 + step.number.count('.'))} {step.number}. {_plain(page.heading)}"
        yield from map(_plain, page.text.splitlines())
        yield listed("Objects", step.objects)
        yield f"**Usual time:** {page.time}" * bool(page.time)
        shown = {"Picture": page.still, "Clip": page.clip, "Illustration": page.illustration}
        yield from (f"![{kind} of step {step.number}](pictures/{path.name})" for kind, path in shown.items() if path)
    yield listed("Finish with", procedure.stop)


def _plain(text: str) -> str:
    """A person's words stay words, and never become links, pictures or HTML."""
    return re.sub(r"[\\`*_\[\]<>#|&~$]|^[-+=]", r"\\\g<0>", " ".join(text.split()))
