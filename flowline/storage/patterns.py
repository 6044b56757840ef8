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
_BRACES = re.compile(r"\{([0-9]+\.\.[0-9]+|[^{}/,]*,[^{}/]*)\}")
_MOST_NAMES = 1_000_000
_EXTENSIONS = re.compile(rf"(?<=.)\.[^.]*(?:{'|'.join(map(re.escape, COMPRESSIONS))})?$", re.IGNORECASE)


def has_wildcard(text: str, marks: str = "*?[") -> bool:
    """Whether a text could be a pattern: whether it has one of `marks`, or braces with a range or a list."""
    return any(mark in text for mark in marks) or bool(_BRACES.search(text))


def has_glob(text: str) -> bool:
    """Whether a pattern needs a listing, which one with only braces does not."""
    return any(mark in text for mark in "*?[")


def expanded(pattern: str) -> list[str]:
    """Return the pattern with each choice for its braces, in the order written. A leading zero fixes the width.

    >>> expanded("{a,b}-{08..10}.tar")
    ['a-08.tar', 'a-09.tar', 'a-10.tar', 'b-08.tar', 'b-09.tar', 'b-10.tar']
    """
    found = [""]
    for number, part in enumerate(_BRACES.split(pattern)):
        choices = _choices(part) if number % 2 else [part]
        if len(found) * len(choices) > _MOST_NAMES:
            raise ValueError(f"The braces of a pattern can stand for up to {_MOST_NAMES:,} names.")
        found = [start + choice for start in found for choice in choices]
    return list(dict.fromkeys(found))


def _choices(inside: str) -> list[str]:
    if "," in inside:
        return inside.split(",")
    first, last = ends = inside.split("..")
    width = max(map(len, ends)) if any(end.startswith("0") and len(end) > 1 for end in ends) else 0
    step = 1 if int(first) <= int(last) else -1
    return [f"{number:0{width}}" for number in range(int(first), int(last) + step, step)[: _MOST_NAMES + 1]]


def matches(name: str, pattern: str) -> bool:
    """Whether `files_in` would list this name, with slashes between its folders, for the pattern.

    A star stays within one name, and `**` stands for any number of folders. An extension matches in any letter case.
    A hidden name matches only by its dot. Braces hold a range, as in `{00..99}`, or a list, as in `{jpg,png}`.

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
        self._is_file, self._is_folded_file = _matcher(file), _matcher(file, _with_lower_extension)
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


def _matcher(part: str, fold: Callable[[str], str] = str) -> Callable[[str], object]:
    # A name with brackets or braces also matches itself.
    choices = [*map(fold, expanded(part))]
    names = {os.path.normcase(name) for name in (fold(part), *choices)}
    globs = [
        ("" if glob.startswith(".") else r"(?!\.)") + fnmatch.translate(glob) for glob in filter(has_glob, choices)
    ]
    match = re.compile("|".join(globs) or "(?!)", re.IGNORECASE if os.name == "nt" else 0).match
    return lambda name: match(name) or os.path.normcase(name) in names


def _with_lower_extension(name: str) -> str:
    return _EXTENSIONS.sub(lambda extension: extension[0].lower(), name, count=1)
