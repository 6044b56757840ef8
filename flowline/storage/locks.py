"""Lets threads and processes take turns, through a lock file that is gone again afterwards."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

_POLL_SECONDS = 0.01


@contextmanager
def locked(lock_file: str | os.PathLike[str], timeout: float | None = None) -> Iterator[None]:
    """Wait until no other thread or process is in such a block for this local path.

    The lock ends with its process, however that ends. Raises `TimeoutError` after `timeout` seconds,
    and `OSError` where the file system cannot lock.
    """
    path = os.path.abspath(lock_file)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    lock = _acquire(path, -1 if timeout is None else timeout)
    try:
        yield
    finally:
        try:
            with suppress(OSError):  # Windows refuses, and there filelock removes the file itself.
                os.unlink(path)
        finally:
            lock.release()


def _acquire(path: str, timeout: float) -> Any:
    from filelock import FileLock

    opened: list[os.stat_result] = []
    lock = FileLock(
        path,
        mode=0o666,  # Anyone who may write in the folder must be able to wait for the lock.
        thread_local=False,
        fallback_to_soft=False,  # A soft lock would outlive a process that is killed.
        on_acquired=lambda held: opened.append(os.fstat(held)),
    )
    while True:
        try:
            lock.acquire(timeout, _POLL_SECONDS)
        except TimeoutError:
            raise
        except OSError as error:
            raise OSError(error.errno, f"Cannot lock out other writers ({error.strerror})", path) from error
        # The last holder removed the file, so the one that was locked may no longer be the one that others find.
        with suppress(FileNotFoundError):
            if os.path.samestat(opened[-1], os.stat(path)):
                return lock
        lock.release()
