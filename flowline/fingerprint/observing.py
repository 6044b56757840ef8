"""Takes a quick look at a file, a folder or a variable, at the moment when it is read."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable
from typing import Any, Literal

Kind = Literal[
    "file",  # A local path that was opened or looked for.
    "named",  # A local path that a value holds, or that a library looked at. Native code may read or write it.
    "named folder",  # A local folder that a value holds.
    "status",  # A local path whose size, time, mode or owner the user's code may have asked for.
    "link",  # A symbolic link whose target was asked for.
    "written",  # A local path that the call made, changed or removed.
    "folder",  # A local folder that was listed.
    "url",  # A remote file that flowline.storage opened.
    "listing",  # A folder or a glob, local or remote, that flowline.storage listed.
    "relative",  # Some path was relative to the working directory.
    "variable",  # An environment variable that was read. The empty name stands for the list of their names.
    "assigned",  # An environment variable that the call set or removed.
    "module",  # The file of a module whose code was run.
    "absent module",  # The name of a top-level module that the user's code looked for in vain.
    "object",  # A `module:qualname` that was looked up by name, as by pickle.
    "declarable",  # In words, a use of a program or a remote store, whose reads only the user can declare.
    "unseen",  # Something else whose reads were not recorded, in words.
]
#: A file's inode, size and times; "folder" or "special" for what is no regular file; None for what is missing.
Stamp = tuple[int, int, int, int] | str | None

#: The hooks wrap these while a recording is open.
_real_stat, _real_readlink, real_access = os.stat, os.readlink, os.access
_real_getitem, _real_iter = type(os.environ).__getitem__, type(os.environ).__iter__


def stamp_of(path: str) -> Stamp:
    """A program can put back a file's size and its time of modification, but not its time of change."""
    try:
        status = _real_stat(path)
    except (OSError, ValueError):
        return None
    if stat.S_ISREG(status.st_mode):
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return "folder" if stat.S_ISDIR(status.st_mode) else "special"


def status_of(path: str) -> str | None:
    try:
        status = _real_stat(path)
    except (OSError, ValueError):
        return None
    # A folder's size and time change with whatever is written into it.
    contents = f"{status.st_size} {status.st_mtime_ns} " if stat.S_ISREG(status.st_mode) else ""
    return f"{contents}{status.st_mode:o} {status.st_uid}:{status.st_gid}"


def origin_of(module: str) -> str | None:
    """Where a top-level module would be imported from, if anywhere."""
    specs = (finder.find_spec(module, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return next((str(spec.origin) for spec in specs if spec), None)


def target_of(link: str) -> str | None:
    try:
        return _real_readlink(link)
    except (OSError, ValueError):
        return None


def entries_in(folder: str) -> frozenset[str] | None:
    try:
        return frozenset(os.path.join(folder, name) for name in os.listdir(folder))
    except (OSError, ValueError):
        return None


def remote_stamp(url: str) -> Any:
    from flowline import storage

    try:
        return storage.stamp(url) or "folder"
    except FileNotFoundError:
        return None
    except Exception:  # The reader is about to meet the same error, and will report it.
        return _unknown()


def listed_by(reported: str) -> frozenset[str] | None:
    """Repeat a listing of flowline.storage: of a pattern, or of a folder with a slash at its end."""
    from flowline import storage

    try:
        is_folder = reported.endswith("/")
        return frozenset(storage.paths_in(reported, storage.entries(reported)) if is_folder else storage.glob(reported))
    except FileNotFoundError:
        return None
    except Exception:
        return frozenset({_unknown()})


def _unknown() -> str:
    """A state that equals no other."""
    return os.urandom(16).hex()


def variable_digest(name: str) -> str | None:
    """The value may be a secret, so only its digest is ever held."""
    import hashlib

    try:
        value = _real_getitem(os.environ, name) if name else sorted(_real_iter(os.environ))
    except KeyError:
        return None
    return hashlib.sha256(ascii(value).encode()).hexdigest()


OBSERVERS: dict[Kind, Callable[[str], Any]] = {
    "file": stamp_of,
    "named": stamp_of,
    "module": stamp_of,
    "status": status_of,
    "link": target_of,
    "absent module": origin_of,
    "url": remote_stamp,
    "folder": entries_in,
    "listing": listed_by,
    "assigned": variable_digest,
    "variable": variable_digest,
}


def absolute(path: str) -> str:
    """Return `path` itself if it is absolute. A `..` stays, since a link before it decides where it leads."""
    if os.path.isabs(path):
        return path
    return os.path.join(os.getcwd(), path) if ".." in path else os.path.abspath(path)
