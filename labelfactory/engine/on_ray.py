"""Tasks on Ray Data: on the cluster that RAY_ADDRESS names, or on a Ray of this machine's own."""

import logging
import os
import pickle
import signal
import socket
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from labelfactory.core.errors import InputError
from labelfactory.core.hardware import allotted_cores
from labelfactory.core.progress import SILENT, Advance, Progress
from labelfactory.engine.base import Engine, Result, Task
from labelfactory.engine.workers import Workers, workers_for

# A task that ends this many workers is taken to be the cause.
_TRIES = 3
_OWN_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is what keeps a Ray of one node on the loopback address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


class RayEngine(Engine):
    def __init__(self, shared: Path, progress: Progress) -> None:
        self._shared, self._progress, self._started = shared, progress, False

    def __exit__(self, *_: object) -> None:
        if self._started:
            self._ray().shutdown()

    def call(self, work: Callable[[Progress], Result], device: str, progress: Progress) -> Result:
        for _, result in self.map(lambda *_: work(SILENT), [()], device, lambda _: None):
            return result
        raise InputError(f"A Ray worker died {_TRIES} times. Its log says why: most often it ran out of memory.")

    def map(
        self, work: Callable[[Task, Advance], Result], tasks: Sequence[Task], device: str, advance: Advance
    ) -> Iterator[tuple[int, Result]]:
        if not tasks:
            return
        ray = self._ray()
        workers = workers_for([node["Resources"] for node in ray.nodes() if node["Alive"]], device, len(tasks))
        self._progress.say(f"Ray: {workers}.")
        rows = [{"number": number, "task": pickle.dumps(task)} for number, task in enumerate(tasks)]
        answers = ray.data.from_items(rows, override_num_blocks=len(rows)).map(
            _Worker,
            fn_constructor_args=(work, self._shared, bool(workers.gpus)),
            compute=_pool(ray, workers),
            num_cpus=workers.cores,
            num_gpus=workers.gpus,
            # A worker would inherit the count for the whole node, if one is set.
            runtime_env={"env_vars": {"OMP_NUM_THREADS": str(workers.cores)}},
            max_task_retries=_TRIES - 1,
        )
        for row in answers.iter_batches(batch_size=1, prefetch_batches=0):
            number, answer = int(row["number"][0]), pickle.loads(row["answer"][0])
            if isinstance(answer, Exception):
                raise answer
            advance(len(tasks[number]))
            yield number, answer

    def _ray(self) -> Any:
        address = os.environ.get("RAY_ADDRESS") or "local"
        if address == "local":
            os.environ.update(_OWN_RAY)
        import ray
        import ray.data

        if not ray.is_initialized():
            own = {"num_cpus": allotted_cores(), "include_dashboard": False} if address == "local" else {}
            on_term = signal.getsignal(signal.SIGTERM)
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
            except ConnectionError:
                raise InputError(f"No Ray cluster answers at {address}. Check RAY_ADDRESS, or unset it.") from None
            self._started = True
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_term)  # Ray replaces it.
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        # A task may take hours, and one that is given up must not end the rest.
        context.execution_no_progress_timeout_s = context.max_errored_blocks = -1
        context.max_consecutive_actor_init_deaths = _TRIES
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        return ray


def _pool(ray: Any, workers: Workers) -> Any:
    # A task that waited behind another would share its death, and could leave an idle worker with nothing.
    return ray.data.ActorPoolStrategy(
        min_size=1, initial_size=workers.count, max_size=workers.most, max_tasks_in_flight_per_actor=1
    )


def _require_gpu() -> None:
    """With the device `auto`, the work would otherwise go on at a CPU's pace, and keep the GPU from others."""
    from labelfactory.models.device import choose_device  # It imports torch.

    try:
        choose_device("cuda")
    except InputError as error:
        raise InputError(f"The Ray node {socket.gethostname()} cannot use the GPU that it was given. {error}") from None


class _Worker:
    def __init__(self, work: Callable[[Any, Advance], object], shared: Path, has_gpu: bool) -> None:
        self._work, self._shared, self._has_gpu = work, shared, has_gpu

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        """An error is an answer, since Ray Data is told to pass over tasks that fail."""
        try:
            if not self._shared.is_dir():
                raise InputError(
                    f"The Ray node {socket.gethostname()} has no folder {self._shared}. "
                    "Put it on storage that every node mounts at the same path."
                )
            if self._has_gpu:
                _require_gpu()
            answer = self._work(pickle.loads(row["task"]), lambda _: None)
        except Exception as error:
            error.add_note(f"On the Ray node {socket.gethostname()}:\n{traceback.format_exc()}")
            answer = error
        return {"number": row["number"], "answer": pickle.dumps(answer)}
