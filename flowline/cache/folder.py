"""A cache's folder: whose it is, how full it is, and what goes when there is no more room.

    FOLDER/v1/IDENTITY/step         the step in words; its time is that of the last run
    FOLDER/v1/IDENTITY/NAME.rows    the entries that one process has appended
    FOLDER/v1/IDENTITY/NAME.keys    where each of those is

A pair of files is a *segment*. Another format has another folder than `v1`, and is never opened.
"""

from __future__ import annotations

import os
import re
import shutil
import struct
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

FORMAT = "v1"
#: In a `.keys` file: the first four bytes of an entry's key, its length, and its offset.
KEY = struct.Struct("<IIQ")


class Section(NamedTuple):
    """The files of one identity."""

    path: Path
    step: str
    last_used: float
    entries: int
    size: int


def section_path(folder: str | os.PathLike[str], identity: str) -> Path:
    return Path(folder, FORMAT, identity)


def prepare(section: Path, step: str) -> None:
    """Make the section if need be, and mark it as used. Raises `OSError` unless this user alone can write there."""
    own = section.parent
    own.parent.mkdir(0o700, parents=True, exist_ok=True)
    own.mkdir(0o700, exist_ok=True)
    if hasattr(os, "getuid"):
        # An entry may hold a pickle, so whoever can write one can run code as this user.
        if (status := own.stat()).st_uid != os.geteuid():
            raise PermissionError(f"{own} belongs to another user")
        if status.st_mode & 0o022:
            raise PermissionError(f"other users can write to {own}. Remove it, or if you trust it, chmod it to 700")
    section.mkdir(0o700, exist_ok=True)
    if not os.access(section, os.W_OK):
        raise PermissionError(f"{section} is read-only")
    try:
        os.utime(section / "step")
    except FileNotFoundError:
        (section / "step").write_text(step, encoding="utf-8", errors="replace")


def sections(folder: str | os.PathLike[str]) -> list[Section]:
    """The least recently used come first."""
    found = []
    for path in Path(folder, FORMAT).glob("*/"):
        with suppress(FileNotFoundError):  # Another process is removing it.
            if re.fullmatch("[0-9a-f]{32}", path.name):
                found.append(_section(path))
    return sorted(found, key=lambda section: section.last_used)


def _section(path: Path) -> Section:
    step, last_used, entries, size = "", 0.0, 0, 0
    for file in list(os.scandir(path)):
        with suppress(FileNotFoundError):
            status = file.stat()
            size += status.st_size
            if file.name == "step":
                step, last_used = Path(file).read_text(encoding="utf-8", errors="replace"), status.st_mtime
            elif file.name.endswith(".keys"):
                entries += status.st_size // KEY.size
    return Section(path, step, last_used, entries, size)


def make_room(folder: Path, max_bytes: int | None, wanted: int, in_use: Collection[Path]) -> tuple[int, int]:
    """Remove old segments, outside the sections `in_use`, until `wanted` bytes fit. Gives the room and the limit."""
    found = sections(folder)
    used = sum(section.size for section in found)
    limit = max_bytes or (shutil.disk_usage(folder).free + used) // 2
    old = [section for section in found if section.path not in in_use]
    if used - sum(section.size for section in old) + wanted > limit:  # Nothing would be gained.
        return limit - used, limit
    for section in old:
        for rows in section.path.glob("*.rows") if used + wanted > limit else ():
            used -= _removed(rows.with_suffix(".keys")) + _removed(rows)
            if used + wanted <= limit:
                return limit - used, limit
        if used + wanted > limit:
            used -= _removed(section.path / "step")
            shutil.rmtree(section.path, ignore_errors=True)
    return limit - used, limit


def _removed(file: Path) -> int:
    try:
        size = file.stat().st_size
        file.unlink()
    except OSError:
        return 0
    return size


def clear(section: Section) -> None:
    """A run that uses it goes on, and starts it anew."""
    for file in section.path.glob("*"):
        file.unlink(missing_ok=True)
    with suppress(OSError):  # Such a run has been quicker.
        section.path.rmdir()
