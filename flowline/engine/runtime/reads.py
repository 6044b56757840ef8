"""Connects runs to `flowline.fingerprint.reads`, by which a job learns what its node has read.

That module is slow to import, and until somebody has imported it, nothing can be recording.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowline.fingerprint.reads import Reads


def current_reads() -> Reads | None:
    """The recording that this thread's reads belong to, if any."""
    current = getattr(sys.modules.get("flowline.fingerprint.reads"), "current", None)
    return current() if current else None


def is_recording() -> bool:
    """Whether this code runs inside a recording."""
    is_inside = getattr(sys.modules.get("flowline.fingerprint.reads"), "is_recording", None)
    return bool(is_inside and is_inside())


def recording_reads(is_wanted: bool) -> AbstractContextManager[Reads | None]:
    if not is_wanted:
        return nullcontext()
    from flowline.fingerprint.reads import recording

    return recording()


def note_arguments(values: Iterable[Any]) -> None:
    """Note the files that a step's arguments name, since native code opens them unseen."""
    if (reads := current_reads()) is not None:
        reads.note_values(values)
