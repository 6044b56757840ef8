"""The program of a worker process. It never imports the user's script, which therefore needs no `__main__` guard.

Each request is a pickled `(verb, argument)`, and gets one reply `(status, value)`.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

from flowline.engine.workers.remote import Server, for_travel, take_chunk, unshared
from flowline.engine.workers.shared_memory import SharedMemory
from flowline.engine.workers.transfer import Codec, Travelling, cannot_travel
from flowline.model import cores
from flowline.model.failures import Failed
from flowline.model.iterators import stop

#: The most rows of a flat_map in one reply.
_MAX_CHILDREN = 1024


def main(socket: int, memory_descriptor: int, index: int, share: int) -> None:
    _die_with_parent()
    cores.worker_number, cores.share = index, share
    if sys.platform != "win32":
        os.set_inheritable(socket, False)
    memory = SharedMemory(memory_descriptor) if memory_descriptor >= 0 else None
    if memory:
        os.close(memory_descriptor)
    worker, connection = Responder(memory), Connection(socket)
    with contextlib.suppress(EOFError, ConnectionError):
        while request := connection.recv_bytes():
            reply = worker.answer(request)
            _flush()
            connection.send_bytes(reply)
    worker.close()


def _flush() -> None:
    """What a step printed shows before its result does, and is not lost if this process is killed."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def _die_with_parent() -> None:
    """Standard input is a pipe from the parent, which closes however the parent ends."""
    lifeline = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    if sys.platform == "linux":
        import fcntl

        # The kernel does it, so it works while native code holds the interpreter's lock, and takes our children too.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Responder:
    """Answers the requests of one caller after another."""

    def __init__(self, memory: SharedMemory | None) -> None:
        self._codec = Codec(memory)
        self._progress = memory.progress if memory else [0]
        self._server: Server | None = None
        self._children: Iterator[Any] = iter(())
        self._last: list[Any] = []  # The items of the last reply, in case they must be sent one by one.
        self._skips: list[Any] = []  # What inner pipelines left out while they were made.
        self._folder = ""

    def close(self) -> None:
        stop(self._children)
        if self._server:
            self._server.close()

    def answer(self, request: bytes) -> bytes:
        try:
            verb, argument, folder, room = self._codec.loads(request)
        except Exception as error:
            self._codec.forget()
            return self._codec.dumps(("unreadable", Travelling(Failed(error, ""))))
        if folder != self._folder:  # Relative paths mean what they mean in the parent.
            with contextlib.suppress(OSError):
                os.chdir(folder)
            self._folder = folder
        if verb == "set up":
            try:
                self._server = Server(argument)
            except BaseException as error:
                return self._codec.dumps(("failed", Travelling(Failed(error, ""))))
            return self._codec.dumps(("done", None))
        assert self._server
        if verb == "wrap":
            self._server.wrap(argument)
            return self._codec.dumps(("done", None))
        if verb == "again":
            return self._again(argument)
        self._last = []
        if verb == "drop":
            stop(self._children)
            return self._codec.dumps(("done", None))
        if verb == "call":
            items, count = self._server.outcomes(argument, self._progress), len(argument)
        else:
            if verb == "expand":
                self._children = self._server.families(argument, self._progress)
            items, count = self._children, 1 if self._server.task.is_timed else _MAX_CHILDREN  # Each child is timed.
        taken, seconds = take_chunk(unshared(items) if count > 1 else items, count)
        if verb == "expand":
            argument.clear()  # The parents that it has not reached are handed back.
        self._last = [for_travel(item, self._server.task.is_batch) for item in taken]
        self._skips = self._server.take_skips()
        facts = (len(taken), seconds, self._skips)
        try:
            return self._codec.dumps(("done", (self._last, *facts)), room or ())
        except Exception:
            return self._codec.dumps(("done", (None, *facts)))

    def _again(self, index: int | None) -> bytes:
        """One item of the last reply, or without an index their number and the skipped rows."""
        try:
            return self._codec.dumps(("done", (len(self._last), self._skips) if index is None else self._last[index]))
        except Exception as error:
            return self._codec.dumps(("done", Travelling(Failed(cannot_travel("A result", "from", error), ""))))
