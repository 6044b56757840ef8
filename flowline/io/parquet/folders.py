"""Tells which files of a folder are the parts of its table."""

from __future__ import annotations

import re
from pathlib import Path

from flowline import storage
from flowline.io.errors import DataError

_LOGS = re.compile(r"(?P<Delta>(^|/)_delta_log/)|(?P<Hudi>^\.hoodie/)|(?P<Iceberg>(^|/)metadata/.*\.metadata\.json)")


def parts_of(folder: storage.Location) -> list[str]:
    """The data files, without the notes that writers leave beside them, such as `_SUCCESS`."""
    # A partition's folder is under the same log as the whole table.
    top = next(up for up in (folder, *folder.parents) if "=" not in up.name) if isinstance(folder, Path) else folder
    names = storage.files_in(folder)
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
