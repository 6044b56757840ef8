"""The program of a worker process. It never imports the user's script, which so needs no `__main__` guard."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection

from flowline.engine.workers.remote.server import Server
from flowline.engine.workers.remote.shared_memory import SharedMemory
from flowline.model import cores


def main(socket: int, memory_descriptor: int | None, index: int, share: int) -> None:
    _die_with_parent()
    cores.become_worker(index, share)
    if sys.platform != "win32":
        os.set_inheritable(socket, False)
    memory = None
    if memory_descriptor is not None:
        memory = SharedMemory(memory_descriptor)
        os.close(memory_descriptor)
    worker, connection = Server(memory), Connection(socket)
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
