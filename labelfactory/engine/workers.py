"""How many workers a cluster takes, and what each is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from labelfactory.core.errors import InputError
from labelfactory.core.wording import counted

# Beside a GPU, cores decode and track. Alone, a model gains little from more than a few.
_CORES_A_GPU, _CORES_ALONE = 16, 4


@dataclass(frozen=True)
class Workers:
    # As many as fit now, and as many as a growing cluster may be given.
    count: int
    most: int
    cores: int
    gpus: int

    def __str__(self) -> str:
        return f"{counted(self.count, 'worker')} with {'a GPU and ' * self.gpus}{counted(self.cores, 'core')}"


def workers_for(nodes: Sequence[Mapping[str, float]], device: str, tasks: int) -> Workers:
    """`nodes` are their resources, as Ray gives them. With none that fits, one worker waits for the autoscaler."""
    if device.startswith("cuda:"):
        raise InputError("Ray gives each worker its own GPU, so a job cannot name one. Use the device `cuda`.")
    sizes = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in nodes if node.get("CPU", 0) >= 1]
    with_gpus = [(cpus, gpus) for cpus, gpus in sizes if gpus]
    if device == "cuda" or (device == "auto" and with_gpus):
        cores = max(1, min([_CORES_A_GPU if with_gpus else _CORES_ALONE, *(cpus // gpus for cpus, gpus in with_gpus)]))
        room, gpus = sum(min(gpus, cpus // cores) for cpus, gpus in with_gpus), 1
    else:
        cores = min([_CORES_ALONE, *(cpus for cpus, _ in sizes)])
        room, gpus = sum(cpus // cores for cpus, _ in sizes), 0
    return Workers(min(max(room, 1), tasks), tasks, cores, gpus)
