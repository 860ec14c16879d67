import gc
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import commands
import numpy as np
import pytest
import remembering
import slow
from cluster import loopback_only
from cracked import render_cracked_gears, start_from_labels

from labelfactory.core.files import shipped
from labelfactory.demo.conveyor import render_conveyor
from labelfactory.pipeline.expand import expand
from labelfactory.pipeline.worker import Worker

os.environ.update(FIFTYONE_DO_NOT_TRACK="true", YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false")


def pytest_configure(config):
    """The workers inherit these folders, and no later run does."""
    if not hasattr(config, "workerinput"):
        for variable in (remembering.VARIABLE, "LABELFACTORY_CACHE"):
            config.add_cleanup((folder := tempfile.TemporaryDirectory()).cleanup)
            os.environ[variable] = folder.name


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Whole commands and the App go first, then files with slow tests, so that the workers end together."""
    for item in items:
        if slow.FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")
    counts = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: (item.path.parent.name not in ("end_to_end", "review"), -counts[item.path]))
    # Otherwise each full collection of garbage goes through all of torch and transformers.
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    os.environ[slow.VARIABLE] = "1" if item.get_closest_marker("slow") else ""


@pytest.fixture(scope="session", autouse=True)
def _as_under_test():
    with pytest.MonkeyPatch.context() as patch:
        commands.prepare(patch)
        yield


@pytest.fixture(scope="session")
def pretrained():
    """For a fixture that needs a pretrained model. It makes the tests that use that fixture slow."""


@pytest.fixture
def fresh_answers(monkeypatch):
    """For a test of how long the models take, or of whether they answer alike each time."""
    monkeypatch.delenv(remembering.VARIABLE)
    monkeypatch.setattr("labelfactory.models.patch_tokens.Cache.get", lambda *_: None)


@pytest.fixture(scope="session")
def cli():
    def run(*arguments, code=0, **options):
        words = [*map(str, arguments)]
        done = (commands.forked if options.keys() <= {"cwd"} else commands.started_afresh)(words, **options)
        assert done.returncode in np.atleast_1d(code), done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def finished_conveyor(pretrained, tmp_path_factory):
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
def finished_cracked(pretrained, tmp_path_factory):
    """Gears, labelled with the real models from four complete frames: media/, start.json, truth.json and run/."""
    render_cracked_gears(folder := tmp_path_factory.mktemp("cracked"))
    start_from_labels(folder)
    return folder


@pytest.fixture(scope="session")
def _copied_conveyor(finished_conveyor, tmp_path_factory):
    """A copy without hidden files, as `cp *` would make it, on which `expand` has run. Also the place where it ran."""
    place = tmp_path_factory.mktemp("copy") / "work"
    shutil.copytree(finished_conveyor, place, ignore=shutil.ignore_patterns(".*"))
    expand([place / "media"], place / "templates", place / "run")
    return place.rename(place.with_name("kept")), place


@pytest.fixture
def conveyor(_copied_conveyor, tmp_path):
    """A private copy. Its run has a plan, so new frames cost little. Afterwards it is kept in the test's folder."""
    # A run stores where its media is, so each copy takes the same place.
    yield (folder := shutil.copytree(*_copied_conveyor))
    folder.rename(tmp_path / "used conveyor")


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
