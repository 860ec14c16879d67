"""The base install, from a wheel and from a git URL, each in a new environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from places import CLIPS, ROOT

UV = ROOT / ".tools" / "bin" / "uv"
NOTE_CONNECTIONS = """
import os, sys
def note(event, given):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("a connection:", given, file=sys.stderr)
sys.addaudithook(note)
print("connections are watched", file=sys.stderr)
"""


def run(*command, cwd=ROOT):
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def installed(requirement, folder, versions):
    run(UV, "venv", "--python", sys.executable, folder, cwd=folder.parent)
    run(UV, "pip", "install", "--python", folder, "--constraints", versions, requirement, cwd=folder.parent)
    return folder


@pytest.fixture(scope="module")
def installs(tmp_path_factory):
    if not UV.exists() or not (ROOT / ".git").exists():
        pytest.skip("this needs a git checkout, and the uv that `make` installs")
    work = tmp_path_factory.mktemp("installs")
    source, versions = work / "source", work / "versions.txt"
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name)
    for step in ("init", "add .", "-c user.name=test -c user.email= commit --message test"):
        run("git", *step.split(), cwd=source)
    # The locked versions are already downloaded.
    versions.write_text(run(UV, "export", "--frozen", "--no-dev", "--no-hashes", "--no-emit-project"))
    run(UV, "build", "--wheel", "--out-dir", work, cwd=source)
    requirements = {"wheel": next(work.glob("*.whl")), "git": f"labelfactory @ git+{source.as_uri()}"}
    yield {name: installed(requirement, work / name, versions) for name, requirement in requirements.items()}
    shutil.rmtree(work)


def test_both_installs_hold_the_same_files(installs):
    def files(environment):
        (package,) = environment.glob("lib/*/site-packages/labelfactory")
        return {path.relative_to(package): path.read_bytes() for path in package.rglob("*.*") if path.suffix != ".pyc"}

    assert files(installs["wheel"]) == files(installs["git"])
    assert Path("recipes/segmenter/paper.yaml") in files(installs["git"])


def test_the_wheel_runs_the_demo_and_names_the_extras_that_it_lacks(installs, cli, tmp_path):
    alone = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    there = {"program": [installs["wheel"] / "bin" / "labelfactory"], "cwd": tmp_path, "env": alone}
    printed = cli("demo", **there).stdout
    score = json.loads(cli("eval", "runs/demo", "--truth", "runs/demo/conveyor/truth.json", "--json", **there).stdout)
    assert f"Precision {score['precision']:.3f} and recall {score['recall']:.3f}" in printed
    assert (score["precision"] >= 0.95, score["recall"] >= 0.9, set(score["by_class"])) == (
        True,
        True,
        {"bracket", "gear"},
    )
    assert printed.count("on held-out frames") == 2
    assert "pip install 'labelfactory[steps]'" in printed
    for extra, command in {
        "review": "review open runs/demo",
        "actions": "hands runs --out hands",
        "steps": "study steps.csv --out study",
    }.items():
        assert f"pip install 'labelfactory[{extra}]'" in cli(*command.split(), code=2, **there).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_the_git_install_labels_footage_from_fetched_models_with_no_network(installs, cli, namespace, tmp_path):
    cli("models", "fetch", "--out", tmp_path / "models")
    (tmp_path / "sitecustomize.py").write_text(NOTE_CONNECTIONS)
    offline = {
        "LABELFACTORY_MODELS": str(tmp_path / "models"),
        "HF_HOME": str(tmp_path / "empty"),
        "PYTHONPATH": str(tmp_path),
    }

    def printed(*words):
        process = namespace.start(installs["git"] / "bin" / "labelfactory", *words, **offline)
        output = process.communicate()[0]
        assert (process.returncode, "are watched" in output, "a connection" in output) == (0, True, False), output
        return output

    lacking = printed("doctor")
    assert ("not on disk" in lacking, "pip install 'labelfactory[review]'" in lacking) == (False, True)
    if not CLIPS.is_dir():
        pytest.skip(f"the real footage is not in {CLIPS}")
    footage = [CLIPS / "bottle-detection.mp4", "--templates", CLIPS / "bottle-templates", "--sample", 3]
    printed("expand", *footage, "--out", tmp_path / "run")
    assert any(path.read_text() for path in tmp_path.glob("run/dataset/labels/*/*.txt"))
