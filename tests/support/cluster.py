"""Ray inside a network namespace that has only loopback. Anywhere else it would ask outside addresses where it is."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from huggingface_hub.constants import HF_HOME


class Namespace:
    def __init__(self, holder, home):
        self._holder, self.home = holder, home
        self._enter = ["nsenter", "--target", str(holder.pid), "--user", "--preserve-credentials", "--net"]
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            "HOME": str(home),
            "HF_HOME": HF_HOME,
            "PYTHONPATH": str(Path(__file__).parent),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": str(home),
        }

    def start(self, *command, **environment):
        return subprocess.Popen(
            [*self._enter, *map(str, command)],
            env=self._environment | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def python(self, *arguments, **environment):
        return self.start(sys.executable, *arguments, **environment)

    def start_two_nodes(self):
        """Return their address."""
        token = self.python("-m", "ray.scripts.scripts", "get-auth-token", "--generate")
        assert token.wait() == 0, token.stdout.read()
        nodes = self.python("-c", "import cluster; cluster.serve_two_nodes()")
        said = []
        for line in nodes.stdout:
            if line.startswith("127.0.0.1:"):
                return line.strip()
            said.append(line)
        raise AssertionError("".join(said))

    def processes(self):
        own, found = Path(f"/proc/{self._holder.pid}/ns/net").readlink(), []
        for process in psutil.process_iter():
            with suppress(OSError):
                found += [process] * (Path(f"/proc/{process.pid}/ns/net").readlink() == own)
        return found


@contextmanager
def loopback_only(home):
    isolate = ["unshare", "--map-root-user", "--net", "sh", "-c"]
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))) or subprocess.run([*isolate, "true"]).returncode:
        pytest.skip("Ray is started only in a network namespace, which needs Linux, iproute2 and user namespaces")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with subprocess.Popen(
        [*isolate, "ip link set lo up && ip -o link show up && echo && exec sleep inf"], stdout=subprocess.PIPE
    ) as holder:
        namespace = Namespace(holder, home)
        try:
            assert [line.split()[1] for line in iter(holder.stdout.readline, b"\n")] == [b"lo:"]
            yield namespace
        finally:
            for process in namespace.processes():
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def die_on_poison(task, advance):
    if task == "poison":
        os._exit(1)
    return task.upper()


def serve_two_nodes():
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=1, object_store_memory=100_000_000, include_dashboard=False)
    print(cluster.address, flush=True)
    signal.pause()
