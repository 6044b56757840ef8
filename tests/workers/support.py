"""What the tests of workers share: the back ends, leak checks and real subprocesses."""

import asyncio
import contextlib
import gc
import os
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

from flowline import pipe

#: Far longer than anything here takes, so that reaching it means a hang.
PATIENCE = 20


def step(func, verb="map", **options):
    return getattr(pipe.input("n"), verb)("n", "out", func, **options).output("out")


def awaited(func):
    async def call(*args):
        await asyncio.sleep(0)
        return func(*args)

    return call


def eventually(condition, seconds=PATIENCE):
    """For what no event announces, such as the end of another process."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def holdings():
    """This process's threads, children (zombies too), open files and shared memory."""
    held = {("thread", thread.name, thread.ident) for thread in threading.enumerate()}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == os.getpid():
                held.add(("process", stat.parent.name))
    for file in list(Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError):
            held.add(("file", file.name, os.readlink(file)))
    maps = Path("/proc/self/maps").read_text().splitlines()
    return held | {("memory", line) for line in maps if "memfd:flowline" in line or "/dev/shm" in line}


@contextlib.contextmanager
def nothing_leaks():
    before = holdings()
    yield
    if not eventually(lambda: holdings() <= before, 0.05):
        eventually(lambda: gc.collect() >= 0 and holdings() <= before, 5)
    assert not (left := holdings() - before), left


def start_script(folder, text, before=(), **options):
    path = folder / "script.py"
    prelude = "import os, signal, sys, threading, time\nfrom pathlib import Path\nfrom flowline import *\n"
    path.write_text(prelude + textwrap.dedent(text))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*before, sys.executable, "-u", "-W", "error", str(path)], cwd=folder, **pipes, **options)


def finish(process, seconds=PATIENCE):
    """Its output, once it and everything that inherited its output have ended."""
    try:
        return process.communicate(timeout=seconds)
    finally:
        process.kill()
        process.wait()


def run_script(folder, text, seconds=PATIENCE):
    """The output of a script that succeeds quietly."""
    process = start_script(folder, text)
    out, errors = finish(process, seconds)
    assert (process.returncode, errors) == (0, "")
    return out.strip()
