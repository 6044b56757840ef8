"""Tells which files of a folder are the parts of its table."""

from __future__ import annotations

from flowline import storage


def parts_of(folder: storage.Location) -> list[str]:
    """The data files, without the notes that writers leave beside them, such as `_SUCCESS`."""
    return list(filter(_is_data, storage.files_in(folder)))


def _is_data(name: str) -> bool:
    *folders, file = name.split("/")
    hidden = file.startswith("_") or any(part.startswith("_") and "=" not in part for part in folders)
    return not hidden and not file.lower().endswith((".md", ".txt", ".json", ".yaml", ".yml", ".crc"))
