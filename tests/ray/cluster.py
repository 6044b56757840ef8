"""A head and worker nodes on this machine, for the tests and the benchmark."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
HOST = "127.0.0.1"
ADDRESS = f"{HOST}:6379"
#: A dead node is noticed within seconds, rather than half a minute.
SETTINGS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 6}
#: Starting a worker takes seconds, so idle ones are kept; and they do not yield to whatever else the machine runs.
SETTINGS |= {"kill_idle_workers_interval_ms": 0, "worker_niceness": 0}


def has_only_loopback():
    """Ray listens on every interface and runs what it is sent, so it is started only where nothing can reach it."""
    if sys.platform != "linux":
        return False
    return [name for _, name in socket.if_nameindex()] == ["lo"]


class Cluster:
    """Each node has process ids of its own, so that killing its first process is like losing a machine."""

    def __init__(self, cpus=2, store_bytes=400 << 20):
        assert has_only_loopback(), "Run this under benchmarks/offline."
        self._folder = tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True)
        self._cpus, self._store_bytes, self._nodes, self._started = cpus, store_bytes, {}, 0
        #: The worker nodes each see an empty folder of their own here.
        self.unshared = Path(self._folder.name, "unshared")
        self.unshared.mkdir()
        os.environ.update(
            HOME=self._folder.name,
            PYTHONPATH=os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            RAY_AUTH_MODE="token",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
            RAY_TMPDIR=self._folder.name,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_DATA_DISABLE_PROGRESS_BARS="1",
        )

    def __enter__(self):
        import ray

        try:
            head = ["--head", "--port=6379", "--include-dashboard=false", "--disable-usage-stats"]
            self._start("head", [*head, "--num-cpus=0", f"--system-config={json.dumps(SETTINGS)}"])
            ray.init(address=ADDRESS, _node_ip_address=HOST)
            self.add("a")
            self.add("b")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        import ray

        ray.shutdown()
        for name in list(self._nodes):
            self.kill(name)
        self._folder.cleanup()

    def add(self, name):
        """Start a worker node, with a GPU that is only a number, and a resource of the node's name."""
        resources = [f"--num-cpus={self._cpus}", "--num-gpus=1", f"--resources={json.dumps({name: 100})}"]
        self._start(name, [f"--address={ADDRESS}", *resources])

    def kill(self, name):
        process = self._nodes.pop(name)
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def _start(self, name, arguments):
        self._started += 1
        ports = [
            f"--min-worker-port={10000 + 1000 * self._started}",
            f"--max-worker-port={10999 + 1000 * self._started}",
        ]
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", f"--node-ip-address={HOST}"]
        command += [*arguments, *ports, f"--object-store-memory={self._store_bytes}", "--dashboard-agent-listen-port=0"]
        hide = 'mount -t tmpfs none "$0" && ' * (name != "head")
        apart = [
            "setpriv",
            "--pdeathsig=KILL",
            "unshare",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-c",
            f'{hide}exec "$@"',
        ]
        with open(Path(self._folder.name, f"{name}.log"), "w") as log:
            self._nodes[name] = subprocess.Popen(
                [*apart, self.unshared, *command],
                env={**os.environ, "NODE": name, "PYTHONUNBUFFERED": "1"},
                cwd=self._folder.name,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        deadline, log = time.monotonic() + 120, Path(log.name)
        while "Ray runtime started" not in log.read_text():
            assert self._nodes[name].poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
