"""The manual's commands, examples and links."""

import csv
import json
import re
import shlex
import shutil
from collections import defaultdict
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import simulated_user as user
import typer.main
from gestures import write_recordings
from PIL import Image
from places import ROOT

from labelfactory.cli.main import app
from labelfactory.core.steps import write_steps
from labelfactory.demo.assembly import TASKS, render_assembly
from labelfactory.pipeline.evaluate import evaluate
from labelfactory.pipeline.summary import summarise
from labelfactory.run.pictures import IGNORE_COLOUR

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TASK_PAGES = [ROOT / "docs" / f"{name}.md" for name in ("first-dataset", "new-camera", "retrain-and-release")]
# These wait for a person in the App, so here they are only parsed. test_app.py and test_templates.py drive them.
INTERACTIVE = ("templates pick", "review open", "steps open")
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
            # The detector was trained on the conveyor, and new.mp4 shows the station.
            cli(*words, *SHORTENED.get(name, "").split(), code=4 * (name == "detect"))
    made = ["runs/line3/dataset/data.yaml", "study/study.xlsx", "procedure/instructions.html", "attempt.check.html"]
    assert all(Path(name).stat().st_size for name in made)
    # The example trains for the default time, which is all that is changed.
    monkeypatch.setattr("labelfactory.detector.training.CPU_MINUTES", 0.02)
    for folder in ("study", "runs/new"):
        shutil.rmtree(folder)
    exec(re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text())[1], {})
    made = ["datasets/line3/annotations/instances_train.json", "runs/new/report.html", "study/report.html"]
    assert all(Path(name).stat().st_size for name in made)


@pytest.mark.parametrize("page", TASK_PAGES, ids=lambda page: page.name)
def test_a_task_page_is_in_a_users_words(page):
    assert not re.findall(r"(?i)proposer|dense|evidence|shard", page.read_text())


def follow(page, cli, by_hand, shortened):
    """Run a page's commands in order, and return each one's outputs by its name.

    `by_hand` has a person's simulated work, by the command that needs it. It replaces a command that opens the App.
    `shortened` has a smaller number for one of the page's, or further options for a command.
    """
    outputs = defaultdict(list)
    for words in lines_in(page):
        name = " ".join(require_valid(words))
        if name in by_hand:
            by_hand[name](words)
        if name not in INTERACTIVE:
            # A detector that has seen a few seconds of footage may call another day's unfamiliar.
            code = (0, 4) if name == "detect" else 0
            words = [*(shortened.get(word, word) for word in words), *shortened.get(name, ())]
            outputs[name].append(cli(*words, code=code))
    return outputs


def pick_in(video, *indices):
    return lambda words: user.pick(Path(words[2], video), indices, Path(words[words.index("--out") + 1]))


def review(words):
    user.review(words[2])


def images_in(run):
    return json.loads(Path(run, "dataset", "contents.json").read_text())["images"]


@pytest.fixture(scope="module")
def first_dataset(pretrained, tmp_path_factory, cli):
    """The folder and the outputs of the first task page. Each later page goes on in a copy of the one before it."""
    with chdir(folder := tmp_path_factory.mktemp("first-dataset")):
        user.film("videos/monday.mp4", seconds=10, seed=1)
        by_hand = {
            "templates pick": pick_in("monday.mp4", 0, 20, 45, 70, 90),
            "review open": review,
            "review apply": lambda words: user.fill_in(Path("audit.json"), Path(words[-1])),
        }
        return folder, follow(TASK_PAGES[0], cli, by_hand, {"40": "4"})


@pytest.fixture(scope="module")
def new_camera(first_dataset, tmp_path_factory, cli):
    with chdir(folder := shutil.copytree(first_dataset[0], tmp_path_factory.mktemp("new-camera") / "work")):
        user.film_in_dim_light("packing/tuesday.mp4", seconds=6, seed=2)
        Path("cameras.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", TASK_PAGES[1].read_text())[1])
        return folder, follow(TASK_PAGES[1], cli, {"review open": lambda words: user.label_next(words[2])}, {})


def test_the_first_task_page_ends_with_an_audited_dataset(first_dataset, monkeypatch):
    folder, outputs = first_dataset
    monkeypatch.chdir(folder)
    pilot, full = outputs["expand"]
    assert "of a pilot" in pilot.stdout
    assert "of 20 frames." in full.stdout
    assert ("Fitting" in pilot.stderr, "Fitting" in full.stderr) == (True, False)
    assert summarise("runs/line3").grades == {"bracket": "good", "gear": "good"}
    assert evaluate("runs/line3", user.truth_of("monday.mp4")).overall.f1 >= 0.85
    assert all(Path(name).stat().st_size for name in ("runs/line3/dataset/data.yaml", "audit1/sheet.html"))
    precision = re.search(r"Precision [\d.]+% \(95% interval .*?\)", outputs["audit"][0].stdout)[0]
    card = Path("line3-coco/DATASET_CARD.md").read_text()
    assert precision in card
    assert "| gear | good |" in card
    assert "pilot" not in card
    assert json.loads(Path("line3-coco/annotations/instances_train.json").read_text())["annotations"]


def test_the_second_task_page_adds_a_camera_and_keeps_the_earlier_work(first_dataset, new_camera, cli, monkeypatch):
    folder, outputs = new_camera
    monkeypatch.chdir(folder)
    before, after = (summarise(own / "runs/line3") for own in (first_dataset[0], folder))
    assert after.classes == before.classes
    assert after.result.audit.verdicts > before.result.audit.verdicts
    assert {name: own.frames for name, own in after.result.by_camera.items()} == {"belt": 20, "bench": 12}
    assert re.search(r"(?ms)^bench +12 +no +0 +weak.*^tuesday.mp4 at .* --next$", outputs["expand"][0].stdout)
    assert [(own.name, own.familiar, own.tested) for own in after.scenes] == [
        ("belt", True, True),
        ("bench", True, True),
    ]
    assert evaluate("runs/line3", user.truth_of("tuesday.mp4")).overall.f1 >= 0.85
    assert "This audit is stale" in outputs["audit"][0].stdout
    tops = {
        (own["camera"], np.allclose(np.asarray(Image.open(f"runs/line3/dataset/{name}"))[:16], IGNORE_COLOUR, atol=3))
        for name, own in images_in("runs/line3").items()
    }
    assert tops == {("belt", False), ("bench", True)}
    (words,) = (own for own in lines_in(TASK_PAGES[1]) if own[0] == "expand")
    images = images_in("runs/line3")
    assert "keeps 1 earlier file" in cli(*(word for word in words if word != "videos/")).stderr
    assert images_in("runs/line3") == images


def test_the_third_task_page_compares_two_detectors_on_frames_that_neither_saw(new_camera, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(new_camera[0], tmp_path / "work"))
    for seed, day in enumerate(("wednesday", "thursday"), 3):
        user.film(f"{day}.mp4", seconds=3, seed=seed)
    by_hand = {
        "review import": lambda words: user.correct(Path("test-frames/annotations.json"), Path(words[3])),
        "review open": review,
    }
    outputs = follow(TASK_PAGES[2], cli, by_hand, {"20": "1", "train detector": ("--iterations", 40)})
    assert "Frames in the test set: 1." in outputs["review import"][0].stdout
    in_dataset = {f"{own['file_name']}_frame_{own['frame_index']:06d}.jpg" for own in images_in("runs/line3").values()}
    assert in_dataset.isdisjoint(path.name for path in Path("test-frames/images").iterdir())
    old, new = (json.loads(Path("models", name, "card.json").read_text()) for name in ("v1", "v2"))
    assert new["frames_seen"].keys() > old["frames_seen"].keys()
    assert "pilot" not in old["scored_against"]
    assert old["trained_on"][0]["version"] == outputs["versions"][0].stdout.splitlines()[-1].split()[0]
    comparison = outputs["eval"][0].stdout
    assert re.search(r"(?s)models/v2.*models/v1.*baseline F1.*bracket.*gear.*too small to tell", comparison)
    assert "not scored" not in comparison.lower()
    with Path("runs/thursday/events.csv").open() as table:
        assert {row["event"] for row in csv.DictReader(table)} == {"cross right"}
    assert "crossings" in outputs["detect"][1].stdout
