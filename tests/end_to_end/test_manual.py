"""The manual's commands, examples and links."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main
from gestures import write_recordings
from places import ROOT

from labelfactory.cli.main import app
from labelfactory.core.steps import write_steps
from labelfactory.demo.assembly import TASKS, render_assembly

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# These wait for a person in the App. test_app.py and test_templates.py drive them.
INTERACTIVE = ("templates pick", "review open")
SHORTENED = {"train detector": "--iterations 3", "train actions": "--iterations 5", "train segmenter": "--iterations 3"}


def commands_under(group, path=()):
    for name, command in group.commands.items():
        yield from (
            commands_under(command, (*path, name)) if hasattr(command, "commands") else [((*path, name), command)]
        )


COMMANDS = dict(commands_under(typer.main.get_command(app)))


def lines_in(page):
    """Those of its shell examples, except any with options in brackets or a shell's variables."""
    shell = "".join(re.findall(r"(?s)```sh\n(.*?)```", page.read_text())).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in re.findall(r"(?m)^labelfactory ([^[$\n]*)$", shell)]


def require_valid(words):
    (path,) = [path for path in COMMANDS if tuple(words[: len(path)]) == path]
    COMMANDS[path].make_context(path[-1], words[len(path) :])
    return path


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_each_command_has_a_valid_example_and_is_in_the_reference(path):
    example = re.search(r"Example: labelfactory (.*)", COMMANDS[path].help)[1]
    assert require_valid(shlex.split(example)) == path
    assert f"| `{' '.join(path)}" in (ROOT / "docs" / "commands.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_parse_and_its_links_lead_somewhere(page):
    for words in lines_in(page):
        require_valid(words)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings], target


def test_the_readmes_commands_feed_one_another(conveyor, cli, monkeypatch):
    monkeypatch.chdir(conveyor)
    Path("runs").mkdir()
    for old, new in {"media": "videos", "templates": "crops", "run": "runs/line3"}.items():
        Path(old).rename(new)
    steps = [
        render_assembly(Path(f"station/{name}.mp4"), TASKS[:2], seed=at) for at, name in enumerate(["expert", "b"])
    ]
    write_steps(Path("steps.csv"), steps[0] + steps[1])
    shutil.copy("station/b.mp4", "new.mp4")
    for words in lines_in(ROOT / "README.md"):
        name = " ".join(require_valid(words))
        if name == "train actions":
            # The rendered glove is no hand to the real networks, so made-up landmarks stand in.
            shutil.rmtree("landmarks")
            write_recordings(Path("landmarks"), Path("actions.csv"), range(2))
        if name not in INTERACTIVE:
            cli(*words, *SHORTENED.get(name, "").split())
    made = ["runs/line3/dataset/data.yaml", "study/study.xlsx", "procedure/instructions.html", "attempt.check.html"]
    assert all(Path(name).stat().st_size for name in made)
    assert "pilot" not in Path("models/line3/card.json").read_text()
    # The example trains for the default time, which is all that is changed.
    monkeypatch.setattr("labelfactory.detector.training.CPU_MINUTES", 0.02)
    for folder in ("study", "runs/new"):
        shutil.rmtree(folder)
    exec(re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text())[1], {})
    made = ["datasets/line3/annotations/instances_train.json", "runs/new/report.html", "study/report.html"]
    assert all(Path(name).stat().st_size for name in made)
