"""GLIP's Python and MongoDB, when they are missing or die."""

import sys
from contextlib import closing

import pymongo
import pytest
import tiny_models
from footage import numbered

from labelfactory.core.errors import InputError
from labelfactory.core.files import shipped
from labelfactory.core.recipe import ProposerSettings, load_recipe
from labelfactory.models.device import choose_device
from labelfactory.models.glip_environment import require_glip
from labelfactory.models.proposers import load_proposer
from labelfactory.pipeline.expand import expand
from labelfactory.review.app import mongod


def script(path, body, mode=0o755):
    path.write_text(f"#!{sys.executable}\n{body}\n")
    path.chmod(mode)
    return str(path)


def glip(python, **more):
    return ProposerSettings(kind="glip", model="tiny", tiling="auto", python=python, **more)


@pytest.mark.parametrize(
    ("python", "message"),
    [
        (lambda path: path, "cannot be run .No such file"),
        (lambda path: script(path, "", mode=0o644), "cannot be run .Permission denied"),
        (lambda _: sys.executable, "No module named 'mmdet'"),
        (lambda path: script(path, "print('hello')"), "gave no answer"),
    ],
)
def test_glips_python_is_checked_before_any_model_is_looked_for(tmp_path, monkeypatch, python, message):
    monkeypatch.setattr("labelfactory.models.store.revision", lambda name: pytest.fail(f"{name} was looked for"))
    numbered(1).save(tmp_path / "a.png")
    (tmp_path / "recipe.yaml").write_text(f"based_on: paper\nproposer:\n  python: {python(tmp_path / 'python')}\n")
    with pytest.raises(InputError, match=f"(?s){message}.*proposer.python"):
        expand(tmp_path / "a.png", shipped("templates"), tmp_path / "run", load_recipe(tmp_path / "recipe.yaml"))


def test_glips_weights_are_checked_with_its_python(tmp_path):
    require_glip(glip(python := tiny_models.glip_python(tmp_path)))
    with pytest.raises(InputError, match=r"gone\.pth, are not a file"):
        require_glip(glip(python, weights=str(tmp_path / "gone.pth")))


def test_glip_dying_in_the_middle_of_an_answer_is_named(tmp_path):
    body = """import os
print("a banner\\n{}", flush=True)
input()
print('{"box', flush=True)
os.kill(os.getpid(), 9)"""
    with (
        closing(load_proposer(glip(script(tmp_path / "python", body)), choose_device("cpu"))) as proposer,
        pytest.raises(InputError, match=r"ended by signal 9\. It may have run out of memory"),
    ):
        proposer.propose([numbered(1)], ["gear"])


def test_a_mongod_that_dies_at_its_start_is_quoted(tmp_path, monkeypatch):
    program = script(tmp_path / "mongod", "raise SystemExit('no AVX here')")
    monkeypatch.setattr(mongod, "require_mongod", lambda: program)
    with pytest.raises(InputError, match=r"did not start.*no AVX here"), mongod.local_server(tmp_path / "database"):
        pass


def test_a_mongod_that_dies_later_is_named_and_is_blamed_for_nothing_else(tmp_path, monkeypatch):
    opens = "import sys, time; open(sys.argv[sys.argv.index('--bind_ip') + 1], 'w'); "
    monkeypatch.setattr(mongod, "require_mongod", lambda: tmp_path / "mongod")
    script(tmp_path / "mongod", opens + "time.sleep(0.5); raise SystemExit('disk failed')")
    with pytest.raises(InputError, match=r"database, stopped.*disk failed"), mongod.local_server(tmp_path / "a") as uri:
        pymongo.MongoClient(uri.replace("10000", "500")).list_database_names()
    script(tmp_path / "mongod", opens + "time.sleep(60)")
    with pytest.raises(KeyError), mongod.local_server(tmp_path / "b"):
        raise KeyError
