"""Running the command line in a process of its own."""

import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import remembering
import slow

from labelfactory.cli.main import main
from labelfactory.labeling.sources.dense import training

# Importing these takes longer than most commands, so each is forked from a process that has done it.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *("labelfactory.cli.main", "labelfactory.pipeline.expand", "labelfactory.pipeline.review"),
        *("labelfactory.models.model_set", "labelfactory.models.sam", training.__name__, "pytest", "timm"),
        *("labelfactory.models.embedders", "labelfactory.models.proposers"),
        *("transformers.models.owlvit.modeling_owlvit", "transformers.models.dinov2.modeling_dinov2"),
    ]
)


def prepare(patch):
    """What differs under test, both in a worker and in the commands that it forks."""
    remembering.remember(patch)
    slow.guard_models(patch)
    # The rendered parts are easy, and need a fraction of the default fit.
    patch.setattr(training, "_COMPLETE", training._Effort(12_000, 1, 70, 70))
    patch.setattr(training, "_PARTIAL", training._Effort(8_000, 2, 50, 70))
    patch.setattr(training, "_TIGHTENER_STEPS", 5)


def started_afresh(words, program=(sys.executable, "-m", "labelfactory"), **options):
    return subprocess.run([*program, *words], capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)


def forked(words, cwd="."):
    with tempfile.TemporaryDirectory() as scratch:
        outputs = Path(scratch, "stdout"), Path(scratch, "stderr")
        process = _FORKS.Process(target=_run, args=(words, outputs, dict(os.environ), cwd))
        process.start()
        process.join()
        return subprocess.CompletedProcess(words, process.exitcode, *(path.read_text() for path in outputs))


def _run(words, outputs, environment, cwd):
    gc.freeze()
    os.chdir(cwd)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = words
    prepare(pytest.MonkeyPatch())
    main()
