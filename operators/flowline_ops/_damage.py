"""This module holds what the checks of image, sound and video files share."""

from __future__ import annotations

from typing import IO


class Damage(Exception):
    """Says what is wrong with a file. Whoever knows the file's name turns it into a DamagedFileError."""


class UnsupportedFileError(ValueError):
    """A file shows no damage, but holds something that the operator cannot give. The message names it and the cause."""


def read_at(file: IO[bytes], position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)
