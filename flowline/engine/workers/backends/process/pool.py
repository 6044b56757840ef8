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
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

from flowline.engine.workers.remote.pickling import Codec, classes_by_key
from flowline.engine.workers.remote.shared_memory import SharedMemory, new_descriptor
from flowline.engine.workers.remote.shipment import Shipment
from flowline.model.cores import usable_cores

#: How often a thread that waits for another process looks whether its run is still open.
POLL_SECONDS = 0.05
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
    "from flowline.engine.workers.backends.process.main import main; main(*numbers)"
)


class Died(Exception):
    """The process has ended, in the way that the message says. `at` is the row of its chunk, if that is known."""

    def __init__(self, how: str, at: int | None = None) -> None:
        super().__init__(how)
        self.at = at


class Worker(ABC):
    """Stands for this side of the conversation with a process that serves a task."""

    def __init__(self, index: int, memory: SharedMemory | None) -> None:
        self.index = index
        self.memory, self.codec = memory, Codec(memory)
        self.shipment: Shipment | None = None  # What it is set up with.
        self._paused_since = math.inf

    def set_up_with(self, shipment: Shipment) -> None:
        """Note that it has unpacked `shipment`, and so has the classes that travelled in it."""
        self.shipment = shipment
        self.codec.note_known(classes_by_key(shipment.class_keys))

    def pause(self) -> None:
        """It holds a flat_map's generator whose children wait to be read."""
        self._paused_since = time.monotonic()

    def resume(self) -> None:
        self._paused_since = math.inf

    @property
    def is_paused(self) -> bool:
        return self._paused_since < time.monotonic() - _PAUSE_SECONDS

    @abstractmethod
    def is_alive(self) -> bool: ...

    @abstractmethod
    def exchange(self, request: bytes, check: Callable[[], float]) -> bytes:
        """Send a request and wait for its reply. `check` raises to give up, or says when to ask it again."""

    @abstractmethod
    def ask_to_end(self) -> None:
        """Have it tear down its operators."""

    @abstractmethod
    def kill(self, after_seconds: float = 0) -> None: ...

    @abstractmethod
    def let_go(self) -> None:
        """Give up this side's part, and leave the process alone."""


def environment_for(size: int) -> dict[str, str]:
    """The environment variables of each of `size` worker processes."""
    return {**dict.fromkeys(_THREAD_LIMITS, str(_share_of_cores(size))), **_KEEP_FREED_MEMORY, **os.environ}


def _share_of_cores(size: int) -> int:
    return max(usable_cores() // size, 1)


class Process(Worker):
    """It is a fresh interpreter rather than a fork, which would inherit the locks of PyTorch's or OpenMP's threads."""

    def __init__(self, index: int, size: int) -> None:
        with contextlib.ExitStack() as only_for_the_child:
            ours, theirs = socket.socketpair()
            for end in (theirs, ours):
                only_for_the_child.enter_context(end)
                end.setblocking(True)  # A Connection needs that, and `socket.setdefaulttimeout` undoes it.
            memory, descriptor = None, None
            apart: dict[str, Any]
            if sys.platform == "win32":
                theirs.set_inheritable(True)
                handles = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [theirs.fileno()]})
                apart = {"startupinfo": handles, "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
            else:
                inherited = [theirs.fileno()]
                if (descriptor := new_descriptor()) is not None:
                    only_for_the_child.callback(os.close, descriptor)
                    memory = SharedMemory(descriptor)
                    inherited.append(descriptor)
                # In a session of its own, it does not get the terminal's Ctrl-C: the parent ends it, quietly.
                apart = {"pass_fds": inherited, "start_new_session": True}
            paths = [os.path.abspath(path) for path in sys.path]
            settings = json.dumps([paths, [theirs.fileno(), descriptor, index % size, _share_of_cores(size)]])
            flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]  # Such as -O and -X utf8.
            command = [sys.executable, *flags, "-P", "-c", _PROGRAM, settings]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment_for(size), **apart)
            self._connection = Connection(ours.detach())
        super().__init__(index, memory)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def exchange(self, request: bytes, check: Callable[[], float]) -> bytes:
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
            at = self.memory.progress[0] if self.memory else None
            self.kill()
            code = self._process.returncode
            names = {int(number): number.name for number in signal.Signals}
            how = f"was killed by {names.get(-code, -code)}" if code < 0 else f"exited with code {code}"
            raise Died(how, at) from None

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
        if self._process.returncode is None:
            self._process.returncode = 0  # In a forked child, it is not ours to wait for.
        self._connection.close()
        assert self._process.stdin
        self._process.stdin.close()
        if self.memory:
            self.memory.close()


class Pool:
    """Holds up to `size` workers. All runs of a pipeline share it, and borrow a process for one chunk at a time."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._idle: list[Worker] = []
        self._all: dict[int, Worker | None] = {}  # By index. None is one that is starting.
        self._changed = threading.Condition()
        self._is_closed = False

    def borrow(self, check: Callable[[], float], shipment: object) -> Worker:
        """A worker that is idle or new, and if possible set up with `shipment`."""
        with self._changed:
            while not (self._idle or len(self._all) < self._size or self._are_all_paused()):
                self._changed.wait(min(check(), POLL_SECONDS))
            if self._idle:
                if (worker := self._take_one(shipment)).is_alive():
                    return worker
                self.discard(worker)  # It died while it was idle, and so took no row with it.
            index = self._free_index()
            self._all[index] = None
        try:
            worker = self._all[index] = Process(index, self._size)
        except BaseException:
            self._remove(index)
            raise
        return worker

    def _take_one(self, shipment: object) -> Worker:
        fitting = [index for index, worker in enumerate(self._idle) if worker.shipment is shipment]
        return self._idle.pop(fitting[-1] if fitting else -1)

    def _free_index(self) -> int:
        return next(index for index in count() if index not in self._all)

    def _are_all_paused(self) -> bool:
        return all(worker and worker.is_paused for worker in list(self._all.values()))

    def give_back(self, worker: Worker) -> None:
        worker.resume()
        with self._changed:
            if not self._is_closed:
                self._idle.append(worker)
                self._changed.notify()
                return
        self.discard(worker)

    def discard(self, worker: Worker) -> None:
        worker.kill()
        self._remove(worker.index)

    def _remove(self, index: int) -> None:
        with self._changed:
            self._all.pop(index, None)
            self._changed.notify()

    def _take_idle(self) -> list[Worker]:
        with self._changed:
            idle, self._idle = self._idle, []
        return idle

    def drop_dead(self) -> None:
        """One that died between runs took no row with it, so it is replaced without an error."""
        for worker in self._take_idle():
            (self.give_back if worker.is_alive() else self.discard)(worker)

    def end_idle(self, seconds: float = _TEARDOWN_SECONDS) -> None:
        self._end(self._take_all_unused(), seconds)

    def _take_all_unused(self) -> list[Worker]:
        return self._take_idle()

    def _end(self, idle: list[Worker], seconds: float = _TEARDOWN_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        for worker in idle:
            worker.ask_to_end()
        for worker in idle:
            worker.kill(after_seconds=max(deadline - time.monotonic(), 0))
            self._remove(worker.index)

    def close(self) -> None:
        self._is_closed = True
        self.end_idle()

    def disown(self) -> None:
        """In a forked child, whose copy of a lifeline would keep a worker alive after its parent."""
        for worker in filter(None, self._all.values()):
            worker.let_go()
