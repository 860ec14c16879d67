"""Learning while a person waits: deciding again at once, and fitting again in the background."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Self

from labelfactory.core.background import Background, give_way
from labelfactory.core.errors import BusyError, DamagedFileError, InputError
from labelfactory.core.progress import SILENT, Advance, Progress
from labelfactory.engine.base import LOCAL
from labelfactory.pipeline.added_classes import add_class
from labelfactory.pipeline.choosing import choose_sources
from labelfactory.pipeline.deciding import decide, decide_next_round
from labelfactory.pipeline.learning import changes_between, learn
from labelfactory.pipeline.versions import keep_unversioned
from labelfactory.pipeline.worker import Worker
from labelfactory.review.learner import Refit, Round
from labelfactory.run.decisions import Decisions
from labelfactory.run.folder import Run
from labelfactory.run.verdicts.resolve import ResolvedVerdicts, key_of


class BackgroundLearner:
    """While a refit is due, only the refit decides the run itself. So if it is killed, the next command does it."""

    def __init__(self, run: Run, progress: Progress = SILENT) -> None:
        self._run, self._progress, self._lock = run, progress, threading.RLock()
        self._background: Background | None = None
        self.refit = Refit()
        # The key of the log when the last refit began.
        self._begun_on = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        if self._background:
            self._background.stop()

    def next_round(self, into: Path, since: Decisions | None = None) -> Round:
        with self._lock:
            if self.refit.state != "running":
                self.refit = Refit()
                self._learn_in_the_run()
            is_fitting, decisions = self.refit.state == "running", self._copy(into)
            is_final = decisions.has_learnt_all and not (decisions.index.learnt_files or is_fitting)
            if not (decisions.has_learnt_all or decisions.is_large):
                quick = decide(self._run, decisions.job, self._progress, into, _without_new_drawings(decisions))
                decisions = Decisions(into, quick.index, decisions.verdicts)
            return Round(decisions, is_final, str(changes_between(since, decisions)) if since else "")

    def add_class(self, name: str) -> None:
        with self._lock:
            self.stop()
            self.refit = Refit()
            add_class(self._run, name)

    def start_refit(self) -> None:
        with self._lock:
            if self.refit.state != "running" and self.is_refit_due():
                self._start()

    def is_refit_due(self) -> bool:
        """Given no time, choosing the sources only says what it would do, or goes back to a fit that is stored."""
        decisions = self._run.decisions()
        # A refit decides with the verdicts that came during its fit, but was not fitted on them.
        has_news = not decisions.has_learnt_all or self._begun_on not in ("", decisions.verdicts.key)
        if not (has_news and decisions.index.labels_key):
            return False
        job, heard = decisions.job, _Heard()
        with suppress(InputError), Worker(self._run.folder, job) as worker:
            return choose_sources(self._run, job, None, worker, LOCAL, heard, budget_s=0) != job or heard.has_heard
        return False

    def _learn_in_the_run(self) -> None:
        """A large run's next round does not count as having learnt, so it hides no refit that is due."""
        run, is_due = self._run, self.is_refit_due()
        decisions = run.next_round() or run.decisions()
        if not decisions.has_learnt_all and (decisions.is_large or not is_due):
            with suppress(BusyError), run.writing():
                keep_unversioned(run)
                if not decide_next_round(run, self._progress):
                    decide(run, run.decisions().job, self._progress)
        if is_due:
            self._start()

    def _start(self) -> None:
        self.stop()
        self.refit, self._begun_on = Refit("running", "Fitting on your verdicts"), key_of(self._run.log.read())
        self._background = Background(partial(_refit, self._run), self._note)

    def _note(self, news: Refit | str | None) -> None:
        if isinstance(news, str):
            self._progress.say(news)
        elif news:
            self.refit = news
        elif self.refit.state == "running":
            self.refit = Refit("failed", "The fit was stopped. Your verdicts are kept.")

    def _copy(self, into: Path) -> Decisions:
        with suppress(FileNotFoundError, DamagedFileError):  # The refit has just replaced them.
            return (self._run.next_round() or self._run.decisions()).copied_to(into)
        return (self._run.next_round() or self._run.decisions()).copied_to(into)


def _without_new_drawings(decisions: Decisions) -> ResolvedVerdicts:
    """Learning from a drawn box needs a model, which is slow to load. The refit learns from those."""
    batches = decisions.verdicts.batches.copy()
    for name in batches.keys() - set(decisions.job.choice.batches):
        verdicts = [own for own in batches[name].verdicts if not own.is_placed]
        marks = [own for own in batches[name].marks if own.state != "complete"]
        batches[name] = batches[name].model_copy(update={"verdicts": verdicts, "marks": marks})
    return ResolvedVerdicts(batches, decisions.job)


class _Heard(Progress):
    has_heard = False

    def say(self, message: str) -> None:
        self.has_heard = True


class _Sent(Progress):
    def __init__(self, parent: Connection) -> None:
        self._parent, self.last_said = parent, ""

    def say(self, message: str) -> None:
        self._parent.send(message)
        self.last_said = message

    @contextmanager
    def stage(self, name: str, total: int, unit: str) -> Iterator[Advance]:
        done, refit = 0, Refit("running", name)

        def advance(count: int) -> None:
            nonlocal done, refit
            done += count
            if (share := round(done / max(total, 1), 2)) != refit.share:
                self._parent.send(refit := replace(refit, share=share))

        self._parent.send(refit)
        yield advance


def _refit(run: Run, parent: Connection) -> None:
    give_way()
    progress, before = _Sent(parent), run.decisions().job.choice
    try:
        learn(run, progress, for_next_round=True)
    except InputError as error:
        parent.send(Refit("failed", str(error)))
        return
    is_new = run.decisions().job.choice != before
    parent.send(Refit("ready", "The new fit is ready." if is_new else f"The fit stays as it is. {progress.last_said}"))
