"""Notes how a node left an output, so that what is written there later cannot pass for that run's result."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from flowline.io import IO, Excel, storage
from flowline.io.file import AtPath

#: A larger file is not read back. Its stamp must do, so that even the same data, written again, counts as other data.
_HASHED_BYTES = 1 << 20


class Left(NamedTuple):
    """The data is as it was left if either of these is."""

    stamp: tuple[Any, ...] | None
    digest: str | None

    def is_in(self, data: IO) -> bool:
        if self.stamp and self.stamp == _stamp(data):
            return True
        return bool(self.digest) and self.digest == data.fingerprint()


def as_left(data: IO, digest: str | None) -> Left | None:
    """None if there is no way to tell. `digest` is its fingerprint, where that is known already."""
    # The node has succeeded, also where it may write but not read. Then `load` will say so.
    with suppress(Exception):
        stamp = _stamp(data)
        if isinstance(data, AtPath) and isinstance(data._location, Path):
            if not stamp and not data._location.is_dir():  # Reading a pipe would take its data.
                return None
        elif stamp and (stamp[0] <= _HASHED_BYTES or len(stamp) == 1):
            stamp = None  # A server's clock may be too coarse to tell two quick writes apart.
        # A workbook's stamp changes with its other sheets too.
        if not stamp or stamp[0] <= _HASHED_BYTES or isinstance(data, Excel):
            digest = digest or data.fingerprint()
        return Left(stamp, digest) if stamp or digest else None
    return None


def _stamp(data: IO) -> tuple[Any, ...] | None:
    return storage.stamp(data._location) if isinstance(data, AtPath) else None
