"""Replaces a file all at once or not at all, and one writer at a time."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

__all__ = ["atomic_write"]


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a seekable binary file whose contents become `path` when the block ends without an error.

    Until then, and after an error or a crash, readers see the old file whole. Missing folders are
    made, a symbolic link is written through, and a file that is replaced keeps its permissions.
    The block may close the file, as wrappers such as `io.TextIOWrapper` do.

    >>> with atomic_write("out/greeting.txt") as file:
    ...     _ = file.write(b"hello")
    >>> os.listdir("out")
    ['greeting.txt']
    """
    target = os.path.realpath(path)
    folder, name = os.path.split(target)
    old = _replaceable(target)
    os.makedirs(folder, exist_ok=True)
    # The name is cut so that the draft of a file with the longest legal name has a legal name too.
    draft = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    descriptor = os.open(draft, flags, 0o600 if old else 0o666)
    try:
        try:
            with open(descriptor, "w+b", closefd=False) as file:
                yield file
            if old:
                _copy_access(old, draft)
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        os.replace(draft, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


@contextmanager
def taking_turns(path: str | os.PathLike[str]) -> Iterator[None]:
    """Wait until no other thread or process is in such a block for this file."""
    folder, name = os.path.split(os.path.realpath(path))
    os.makedirs(folder, exist_ok=True)
    if sys.platform == "win32":
        import msvcrt

        # Windows cannot lock a folder. Each attempt at the file's lock waits ten seconds.
        with open(os.path.join(folder, f".{name[:40]}.lock"), "ab") as lock:
            while True:
                try:
                    msvcrt.locking(lock.fileno(), msvcrt.LK_LOCK, 1)
                    break
                except OSError as error:
                    if error.errno != errno.EDEADLOCK:
                        raise
            try:
                yield
            finally:
                msvcrt.locking(lock.fileno(), msvcrt.LK_UNLCK, 1)
    else:
        import fcntl

        # The folder is locked because the file is about to be replaced, and a lock file would be litter.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            with suppress(OSError):  # Some network file systems cannot lock a folder.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            with suppress(OSError):  # A forked child shares the lock, so closing alone may not release it.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)


def _replaceable(target: str) -> os.stat_result | None:
    """Return the status of the file to be replaced, refusing what a plain write would not replace."""
    try:
        old = os.stat(target)
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(old.st_mode):
        raise IsADirectoryError(errno.EISDIR, "Cannot save a file in place of a folder", target)
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EINVAL, "Cannot save a file in place of a device, pipe or socket", target)
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "Cannot replace a read-only file", target)
    return old


def _copy_access(old: os.stat_result, draft: str) -> None:
    if hasattr(os, "chown"):
        # Any member of a group may keep the group; only the superuser may keep another user as the owner.
        with suppress(OSError):
            os.chown(draft, -1, old.st_gid)
            os.chown(draft, old.st_uid, -1)
    os.chmod(draft, stat.S_IMODE(old.st_mode))
