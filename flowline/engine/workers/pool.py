"""Starts, lends and ends the worker processes of one task."""

from __future__ import annotations

import contextlib
import json
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

from flowline.engine.cores import usable_cores
from flowline.engine.workers.callers import POLL_SECONDS
from flowline.engine.workers.shared_memory import REQUESTS, SharedMemory, new_descriptor
from flowline.engine.workers.transfer import Codec

_NATIVE_POOLS = "OMP", "MKL", "OPENBLAS", "BLIS", "NUMEXPR", "NUMBA", "RAYON"
_THREAD_LIMITS = [*(f"{name}_NUM_THREADS" for name in _NATIVE_POOLS), "VECLIB_MAXIMUM_THREADS", "POLARS_MAX_THREADS"]
#: Otherwise glibc returns each chunk's arrays to the kernel, and the next chunk pays for fresh pages.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
#: How long workers get for their operators' teardown.
_TEARDOWN_SECONDS = 10.0
#: A run gets a further process once other runs have kept all of them paused for this long, perhaps for good.
_PAUSE_SECONDS = 0.25
_PROGRAM = (
    "import json, sys; sys.path[:], numbers = json.loads(sys.argv.pop());"
    "from flowline.engine.workers.worker_process import main; main(*numbers)"
)


class Died(Exception):
    """The process has ended, in the way that the message says."""


class Process:
    """A fresh interpreter rather than a fork, which would inherit the locks of PyTorch's or OpenMP's threads."""

    def __init__(self, index: int, share: int) -> None:
        self.index, self.is_set_up = index, False
        self.paused_since = math.inf  # While it holds a flat_map's generator whose children wait to be read.
        self.progress = 0  # Once it has died: the row of its chunk that it was at.
        with contextlib.ExitStack() as only_for_the_child:
            ours, theirs = socket.socketpair()
            only_for_the_child.enter_context(theirs)
            only_for_the_child.enter_context(ours)
            self.memory, descriptor = None, -1
            apart: dict[str, Any]
            if sys.platform == "win32":
                theirs.set_inheritable(True)
                handles = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [theirs.fileno()]})
                apart = {"startupinfo": handles, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
            else:
                descriptor = new_descriptor()
                only_for_the_child.callback(os.close, descriptor)
                self.memory = SharedMemory(descriptor)
                # In a session of its own, it does not get the terminal's Ctrl-C: the parent ends it, quietly.
                apart = {"pass_fds": (theirs.fileno(), descriptor), "start_new_session": True}
            paths = [os.path.abspath(path) for path in sys.path]
            settings = json.dumps([paths, [theirs.fileno(), descriptor, index, share]])
            environment = {**dict.fromkeys(_THREAD_LIMITS, str(share)), **_KEEP_FREED_MEMORY, **os.environ}
            command = [sys.executable, "-P", "-c", _PROGRAM, settings]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, **apart)
            ours.setblocking(True)
            self._connection = Connection(ours.detach())
        self.codec = Codec(self.memory)

    def request(self, verb: str, argument: object) -> bytes:
        try:
            folder = os.getcwd()
        except OSError:
            folder = ""
        return self.codec.dumps((verb, argument, folder, self.memory and self.memory.room_for_reply()), [REQUESTS])

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def exchange(self, request: bytes, check: Callable[[], float]) -> bytes:
        """Send a request and wait for its reply. `check` raises to give up, or says when to ask it again."""
        try:
            if self.memory:
                self.memory.progress[0] = 0
            self._connection.send_bytes(request)
            # A process that the worker forked can keep the socket open, so look at the worker itself too.
            while not self._connection.poll(check()):
                if not self.is_alive():
                    raise EOFError
            return self._connection.recv_bytes()
        except TimeoutError:
            raise
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self.progress = self.memory.progress[0] if self.memory else 0
            self.kill()
            code = self._process.returncode
            names = {int(number): number.name for number in signal.Signals}
            raise Died(f"was killed by {names.get(-code, -code)}" if code < 0 else f"exited with code {code}") from None

    def ask_to_end(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.send_bytes(b"")

    def kill(self, after_seconds: float = 0) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(after_seconds)
        if sys.platform != "win32" and self._process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self.let_go()

    def let_go(self) -> None:
        """Close this side's ends of the socket, the lifeline and the memory."""
        self._connection.close()
        assert self._process.stdin
        self._process.stdin.close()
        if self.memory:
            self.memory.close()


class Pool:
    """All runs of a pipeline share it, and borrow a process for one chunk at a time."""

    def __init__(self, size: int) -> None:
        self._size, self._share = size, max(usable_cores() // size, 1)
        self._idle: list[Process] = []
        self._all: dict[int, Process | None] = {}  # By index. None is one that is starting.
        self._changed = threading.Condition()
        self._is_closed = False

    def borrow(self, check: Callable[[], float]) -> Process:
        with self._changed:
            while not (self._idle or len(self._all) < self._size or self._are_all_paused()):
                self._changed.wait(min(check(), POLL_SECONDS))
            if self._idle:
                return self._idle.pop()
            index = next(index for index in count() if index not in self._all)
            self._all[index] = None
        try:
            process = self._all[index] = Process(index % self._size, self._share)
        except BaseException:
            self._remove(index)
            raise
        process.index = index
        return process

    def _are_all_paused(self) -> bool:
        long_ago = time.monotonic() - _PAUSE_SECONDS
        return all(process and process.paused_since < long_ago for process in self._all.values())

    def give_back(self, process: Process) -> None:
        process.paused_since = math.inf
        with self._changed:
            if not self._is_closed:
                self._idle.append(process)
                self._changed.notify()
                return
        self.discard(process)

    def discard(self, process: Process) -> None:
        process.kill()
        self._remove(process.index)

    def _remove(self, index: int) -> None:
        with self._changed:
            self._all.pop(index, None)
            self._changed.notify()

    def _take_idle(self) -> list[Process]:
        with self._changed:
            idle, self._idle = self._idle, []
        return idle

    def drop_dead(self) -> None:
        """One that died between runs took no row with it, so it is replaced without an error."""
        for process in self._take_idle():
            (self.give_back if process.is_alive() else self.discard)(process)

    def end_idle(self, seconds: float = _TEARDOWN_SECONDS) -> None:
        idle, deadline = self._take_idle(), time.monotonic() + seconds
        for process in idle:
            process.ask_to_end()
        for process in idle:
            process.kill(after_seconds=max(deadline - time.monotonic(), 0))
            self._remove(process.index)

    def close(self) -> None:
        self._is_closed = True
        self.end_idle()

    def disown(self) -> None:
        """In a forked child, whose copy of a lifeline would keep a worker alive after its parent."""
        for process in filter(None, self._all.values()):
            process.let_go()
            process._process.returncode = 0  # It is not ours to wait for.
