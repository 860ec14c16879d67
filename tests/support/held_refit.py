"""A background refit on the scripted sources, which waits in the middle of its fit until the test lets it go on."""

import os
import time

from scripted import RED, SURE, Guesser, Learner

from labelfactory.labeling.sources import registry
from labelfactory.pipeline.refitting import _refit


class HeldLearner(Learner):
    def fit(self, frames, progress):
        (self.run.folder.parent / "process").write_text(str(os.getpid()))
        with progress.stage("Fitting", 2, "steps") as advance:
            advance(1)
            while not (self.run.folder.parent / "go on").exists():
                time.sleep(0.05)
        return super().fit(frames, progress)


def held_refit(run, parent):
    registry.SOURCES.clear()
    registry.SOURCES.update({source.name: source for source in (Guesser, HeldLearner)})
    Guesser.scores = {RED: SURE}
    _refit(run, parent)


def busy(parent):
    print("at work", flush=True)
    time.sleep(600)
