"""Runs what starts Ray in a network namespace that has only loopback, and with process ids that end with it."""

import os
import subprocess
import sys
import tempfile
import textwrap

import pytest

from tests.ray.cluster import ROOT

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's namespaces")]
OFFLINE = [
    ROOT / "benchmarks" / "offline",
    "setpriv",
    "--pdeathsig=KILL",  # So that the cluster ends even if pytest is killed.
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
    report = offline("-m", "pytest", "-q", "--timeout=400", "tests/ray/on_cluster", RAY_TESTS_ARE_OFFLINE="1")
    assert " passed" in report and " skipped" not in report


def test_without_a_cluster_a_step_starts_a_quiet_one_that_outlives_its_thread_and_tears_down_at_exit():
    script = """
        import os, threading
        from flowline import Operator, pipe

        class Setting(Operator):
            def __call__(self, name):
                return os.environ[name]
            def teardown(self):
                os.mkdir(os.path.expanduser("~/torn down"))

        del os.environ["RAY_USAGE_STATS_ENABLED"]
        p = pipe.input("name").map("name", "value", Setting(), executor="ray", workers=1).output("value")
        first = threading.Thread(target=p, args=("HOME",))
        first.start(), first.join()
        from ray._private.worker import get_dashboard_url
        assert list(p("RAY_USAGE_STATS_ENABLED")) == ["0"] and not get_dashboard_url()
    """
    with tempfile.TemporaryDirectory(prefix="ray-") as folder:  # Short, since it holds sockets.
        offline("-c", textwrap.dedent(script), HOME=folder, RAY_TMPDIR=folder)
        assert "torn down" in os.listdir(folder)
