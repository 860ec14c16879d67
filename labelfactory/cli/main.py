"""The program's entry point, and how errors become exit codes."""

import io
import os
import sys
from typing import cast

import typer

from labelfactory.cli import (
    actions,
    check,
    detect,
    expand,
    machine,
    procedure,
    results,
    retime,
    review,
    segmenting,
    steps,
    templates,
    train,
    versions,
)
from labelfactory.cli.passwords import PasswordFilter
from labelfactory.core.errors import InputError, is_disk_full
from labelfactory.core.hardware import stated_cores
from labelfactory.models.memory import is_out_of_memory

app = typer.Typer(
    help="Turn ten crops of a part and hours of video into a YOLO dataset. Start with: labelfactory demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(expand.demo)
app.command()(machine.doctor)
app.command()(expand.expand)
app.command()(detect.detect)
app.command()(detect.count)
app.command()(detect.totals)
app.command()(retime.retime)
app.command()(results.status)
app.command()(results.export)
app.command("eval")(results.evaluate)
app.command()(check.check)
app.command()(versions.versions)
app.command()(versions.diff)
app.command()(review.audit)
app.command()(actions.hands)
app.command()(actions.pretrain)
app.command()(actions.classify)
app.command()(actions.recognize)
app.command()(segmenting.segment)
app.command()(steps.cycles)
app.command()(steps.study)
train.app.command()(actions.actions)
train.app.command()(segmenting.segmenter)
train.app.command()(procedure.classifier)
app.add_typer(train.app, name="train")
app.add_typer(review.app, name="review")
app.add_typer(steps.app, name="steps")
app.add_typer(procedure.app, name="procedure")
app.add_typer(templates.app, name="templates")
app.add_typer(machine.app, name="models")


def main() -> None:
    # A class name that the terminal's encoding lacks must not stop the summary.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    sys.stderr = PasswordFilter(sys.stderr.buffer, sys.stderr.encoding, "backslashreplace", line_buffering=True)
    if cores := stated_cores():
        os.environ["OMP_NUM_THREADS"] = str(cores)  # NumPy, FAISS and torch read it when they are imported.
    try:
        app(prog_name="labelfactory")
    except InputError as error:
        _fail(str(error), 2)
    except OSError as error:
        if is_disk_full(error):
            _fail("The disk is full. Finished work is kept: free some space, and run the same command again.", 1)
        if error.errno is None:
            raise
        _fail(f"{error.filename or 'A file'} cannot be used: {error.strerror}.", 2)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        _fail("Memory ran out. Finished work is kept: free the device or choose another, and run the command again.", 2)


def _fail(message: str, code: int) -> None:
    from labelfactory.cli.console import say

    say(f"Error: {message}")
    sys.exit(code)
