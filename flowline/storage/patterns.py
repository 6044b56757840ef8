"""Matches relative names against a glob, by the same rules wherever the names come from."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Callable, Iterable
from functools import lru_cache, reduce

from flowline.storage.compression import COMPRESSIONS

#: The positions in a pattern that the folders so far may have led to.
Positions = frozenset[int]
_EXTENSIONS = re.compile(rf"(?<=.)\.[^.]*(?:{'|'.join(map(re.escape, COMPRESSIONS))})?$", re.IGNORECASE)


def has_wildcard(text: str) -> bool:
    """Whether a text could be a glob."""
    return any(mark in text for mark in "*?[")


def matches(name: str, pattern: str) -> bool:
    """Whether `files_in` would list this name, with slashes between its folders, for the pattern.

    A star stays within one name, and `**` stands for any number of folders. An extension matches in any letter case.
    A hidden name matches only by its dot.

    >>> matches("cats/a.JPG", "**/*.jpg"), matches("cats/a.jpg", "*.jpg"), matches(".git/a.jpg", "**/*.jpg")
    (True, False, False)
    """
    glob = compiled(pattern)
    return glob.leads_to(glob.start, name)


class Glob:
    """A pattern that is followed one folder at a time, so that a walk can leave out what cannot match."""

    def __init__(self, pattern: str) -> None:
        *self._folders, file = re.split("/+", f"{pattern}/*" if pattern.endswith("**") else pattern)
        self._folder_matchers = [_matcher(part) for part in self._folders]
        self._is_file, self._is_folded_file = _matcher(file), _matcher(_with_lower_extension(file))
        self.start = self._past_double_stars([0])

    def enter(self, positions: Positions, folder: str) -> Positions:
        """Return where in the pattern a walk is inside `folder`: nowhere, if nothing under it can match."""
        return self._past_double_stars(
            at if self._folders[at] == "**" else at + 1
            for at in positions
            if at < len(self._folders) and self._folder_matchers[at](folder)
        )

    def files(self, positions: Positions, names: Iterable[str]) -> list[str]:
        if len(self._folders) not in positions:
            return []
        return [name for name in names if self._is_file(name) or self._is_folded_file(_with_lower_extension(name))]

    def leads_to(self, positions: Positions, name: str) -> bool:
        """Whether a name with slashes matches from here. Two slashes in a row count as one, as on a disk."""
        *folders, file = name.split("/")
        return bool(self.files(reduce(self.enter, filter(None, folders), positions), [file]))

    def _past_double_stars(self, positions: Iterable[int]) -> Positions:
        reached = set(positions)
        for at, part in enumerate(self._folders):
            if part == "**" and at in reached:
                reached.add(at + 1)
        return frozenset(reached)


compiled = lru_cache(256)(Glob)


def _matcher(part: str) -> Callable[[str], object]:
    not_hidden = "" if part.startswith(".") else r"(?!\.)"
    # A name with brackets also matches itself.
    expression = rf"{not_hidden}(?:{fnmatch.translate(part)}|{re.escape(part)}\Z)"
    return re.compile(expression, re.IGNORECASE if os.name == "nt" else 0).match


def _with_lower_extension(name: str) -> str:
    return _EXTENSIONS.sub(lambda extension: extension[0].lower(), name, count=1)
