"""Tells which files of a folder are the parts of its table."""

from __future__ import annotations

import errno
import re
from pathlib import Path

from flowline import storage
from flowline.io.errors import DataError

_LOGS = re.compile(r"(?P<Delta>(^|/)_delta_log/)|(?P<Hudi>^\.hoodie/)|(?P<Iceberg>(^|/)metadata/.*\.metadata\.json)")


def parts_at(location: storage.Location) -> tuple[storage.Location, list[str]] | None:
    """For a folder or a pattern, the folder and its data files, without writers' notes such as `_SUCCESS`."""
    if not storage.is_pattern(location):
        return (location, _parts(location, storage.files_in(location))) if storage.is_folder(location) else None
    folder, names = storage.find(location)
    if not names:
        raise FileNotFoundError(errno.ENOENT, "No file has this name, or matches it", str(location))
    # Files that braces spell out are wanted whatever they are, and may be on a server that lists nothing.
    return folder, (_parts(folder, names) or names) if "*" in str(location) else names


def _parts(folder: storage.Location, names: list[str]) -> list[str]:
    # A partition's folder is under the same log as the whole table.
    top = next(up for up in (folder, *folder.parents) if "=" not in up.name) if isinstance(folder, Path) else folder
    for name in [*names, *(f"{entry}/" for entry in storage.entries(top))]:
        if found := _LOGS.search(name):
            raise DataError(
                f"It holds a table of {found.lastgroup}, whose log alone tells which files are current. "
                "Read it with that format's own library, and pass on the Arrow table or its batches."
            )
    return list(filter(is_part, names))


def is_part(name: str) -> bool:
    *folders, file = name.split("/")
    hidden = file.startswith("_") or any(part.startswith("_") and "=" not in part for part in folders)
    return not hidden and not file.lower().endswith((".md", ".txt", ".json", ".yaml", ".yml", ".crc"))
