"""How fast training crops are drawn for a GPU's batches, from the pets-people run of `detector.py`."""

import time
from contextlib import closing

from benchmarks.harness import parser_for, required, table
from labelfactory.core.hardware import allotted_cores
from labelfactory.core.progress import SILENT
from labelfactory.detector.augmenting import Cropper
from labelfactory.detector.batches import Batches
from labelfactory.detector.examples import read_examples
from labelfactory.detector.framing import framing_for

CROPS, STEPS = 44, 100


def main() -> None:
    examples = read_examples(
        [required(parser_for(__doc__, "detector/pets-people").parse_args().work / "run")], [], SILENT
    )
    cropper, rows = Cropper(examples.train, framing_for(examples.train)), []
    # The first pass also reads the pictures.
    for name, ahead in (("first pass", allotted_cores()), ("one thread", 0), ("every core", allotted_cores())):
        with closing(Batches(cropper, CROPS, len(examples.classes), 0, ahead)) as batches:
            started = time.perf_counter()
            for step in range(STEPS):
                batches.at(step)
            rows.append([name, f"{STEPS / (time.perf_counter() - started):.0f}"])
    table(["", f"batches of {CROPS} crops a second"], rows)


if __name__ == "__main__":
    main()
