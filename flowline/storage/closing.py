"""Closes a reader's files, quietly even if Python is exiting."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any


class OpenFiles(ExitStack):
    """An `ExitStack` for a generator that reads files, which the user may leave unfinished until Python exits.

    By then Python may have emptied `contextlib`, so that a plain one would print an error. The system closes the files.
    """

    def __exit__(self, *error: Any, is_exiting: Callable[[], bool] = sys.is_finalizing) -> bool | None:
        return None if is_exiting() else super().__exit__(*error)
