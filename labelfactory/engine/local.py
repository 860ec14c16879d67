"""Tasks one after another, in this process."""

from collections.abc import Callable, Iterator, Sequence

from labelfactory.core.progress import Advance, Progress
from labelfactory.engine.base import Engine, Result, Task


class LocalEngine(Engine):
    def call(self, work: Callable[[Progress], Result], device: str, progress: Progress) -> Result:
        return work(progress)

    def map(
        self, work: Callable[[Task, Advance], Result], tasks: Sequence[Task], device: str, advance: Advance
    ) -> Iterator[tuple[int, Result]]:
        return enumerate(work(task, advance) for task in tasks)


LOCAL = LocalEngine()
