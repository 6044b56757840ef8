"""Replaces a local file all at once or not at all."""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def drafted(path: str, last_check: Callable[[], None] = lambda: None) -> Iterator[BinaryIO]:
    """Yield a hidden file beside `path`, which is synced and takes its place if the block ends without an error."""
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
        last_check()
        _replace(draft, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def _replace(draft: str, target: str) -> None:
    try:
        os.replace(draft, target)
    except PermissionError:
        if sys.platform != "win32":
            raise
        # Windows cannot replace an open file, but it can rename one that its readers share, as flowline's do.
        os.rename(target, aside := f"{draft}.old")
        try:
            os.replace(draft, target)
        except BaseException:
            os.rename(aside, target)
            raise
        with suppress(OSError):
            os.unlink(aside)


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
