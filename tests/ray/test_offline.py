"""Runs what starts Ray in a network namespace that has only loopback, and with process ids that end with it."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.ray.cluster import ROOT

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's namespaces")]
OFFLINE = [
    ROOT / "benchmarks" / "offline",
    "unshare",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
    sys.executable,
]


def offline(*arguments, **environment):
    done = subprocess.run(
        [*OFFLINE, *arguments], cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-5000:]
    return done.stdout


@pytest.mark.timeout(900)
def test_everything_on_a_head_and_two_worker_nodes():
    report = offline("-m", "pytest", "-q", "tests/ray/on_cluster", RAY_TESTS_ARE_OFFLINE="1")
    assert " passed" in report and " skipped" not in report


def test_without_a_cluster_a_step_starts_a_quiet_local_one_that_outlives_the_thread(tmp_path_factory):
    script = """
        import os, threading, ray
        from flowline import pipe
        del os.environ["RAY_USAGE_STATS_ENABLED"]
        p = pipe.input("n").map("n", "m", lambda n: os.environ["RAY_USAGE_STATS_ENABLED"], executor="ray").output("m")
        first = threading.Thread(target=p, args=(0,))
        first.start(), first.join()
        assert list(p(1)) == ["0"] and not ray._private.worker.get_dashboard_url()
        ray.shutdown()
        p.close()
        assert not ray.is_initialized()
    """
    folder = str(tmp_path_factory.mktemp("r", numbered=False))
    offline("-c", textwrap.dedent(script), HOME=folder, RAY_TMPDIR=folder)
