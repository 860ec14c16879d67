import os
import shutil
import tempfile
from pathlib import Path

import commands
import pytest
import remembering
from cluster import loopback_only
from cracked import render_cracked_gears, start_from_labels

from labelfactory.core.files import shipped
from labelfactory.demo.conveyor import render_conveyor
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.worker import Worker

os.environ.update(FIFTYONE_DO_NOT_TRACK="true", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false")


@pytest.fixture(scope="session", autouse=True)
def _own_feature_cache(tmp_path_factory):
    os.environ["LABELFACTORY_CACHE"] = str(tmp_path_factory.mktemp("features"))


@pytest.fixture(scope="session", autouse=True)
def _remembered_models():
    with pytest.MonkeyPatch.context() as patch:
        remembering.remember(patch)
        commands.shorten_fits()
        yield


@pytest.fixture
def fresh_answers(monkeypatch):
    """For a test of how long the models take, or of whether they answer alike each time."""
    monkeypatch.setattr(remembering, "fresh", True)


@pytest.fixture(scope="session")
def cli():
    def run(*arguments, code=0, **options):
        words = [*map(str, arguments)]
        done = commands.started_afresh(words, **options) if options else commands.forked(words)
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def finished_conveyor(tmp_path_factory):
    """Six seconds of conveyor, labelled with the real models: media/, templates/, truth.json and run/."""
    folder = tmp_path_factory.mktemp("conveyor")
    render_conveyor(folder / "media" / "conveyor.mp4", folder / "truth.json", seconds=6)
    for name in ("bracket", "gear"):
        (folder / "templates" / name).mkdir(parents=True)
        for crop in sorted((shipped("templates") / name).iterdir())[:5]:
            shutil.copy(crop, folder / "templates" / name)
    expand([folder / "media"], folder / "templates", folder / "run")
    return folder


@pytest.fixture(scope="session")
def finished_cracked(tmp_path_factory):
    """Gears, labelled with the real models from four complete frames: media/, start.json, truth.json and run/."""
    render_cracked_gears(folder := tmp_path_factory.mktemp("cracked"))
    start_from_labels(folder)
    return folder


@pytest.fixture
def conveyor(finished_conveyor, tmp_path) -> Path:
    """A private copy, made without hidden files as `cp *` would. Its run has a plan, so new frames cost little."""
    folder = Path(shutil.copytree(finished_conveyor, tmp_path / "work", ignore=shutil.ignore_patterns(".*")))
    expand([folder / "media"], folder / "templates", folder / "run")
    return folder


@pytest.fixture
def processed(monkeypatch):
    """The frames whose evidence is made."""
    frames, store = [], Worker.store

    def spy(self, job, name, allowed, shard, advance):
        frames.extend((source.name, index) for source, index in shard)
        return store(self, job, name, allowed, shard, advance)

    monkeypatch.setattr(Worker, "store", spy)
    return frames


@pytest.fixture
def no_models(monkeypatch):
    def refuse(*_):
        raise AssertionError("a model was needed")

    return lambda: [
        monkeypatch.setattr(name, refuse)
        for name in ("labelfactory.models.model_set.ModelSet", "labelfactory.models.store.revision")
    ]


@pytest.fixture
def namespace():
    # Ray's sockets lie under it, and their paths must be short.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, loopback_only(Path(home)) as namespace:
        yield namespace
