"""Lists a data set that is laid out as one folder for each class."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence

#: The endings of the files that `folder` lists by default.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".gif", ".tif", ".tiff", ".bmp"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)


class folder(list[tuple[str, int]]):
    """The (path, label) of each image under `root`'s class folders, in the same order on every machine.

    >>> from pathlib import Path
    >>> for name in "pets/dog/b.jpg", "pets/cat/indoors/a.PNG", "pets/cat/notes.txt":
    ...     Path(name).parent.mkdir(parents=True, exist_ok=True)
    ...     Path(name).touch()
    >>> rows = folder("pets")
    >>> [(Path(path).name, label) for path, label in rows], rows.classes
    ([('a.PNG', 0), ('b.jpg', 1)], ['cat', 'dog'])

    A label is the position of its folder's name in `classes`: the sorted names, unless you give them.
    Give a validation set the training set's `classes`, so that a missing class cannot shift the labels.
    Hidden files and folders are left out, and so are files whose names end in none of `suffixes`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        classes: Sequence[str] | None = None,
        suffixes: Iterable[str] = SUFFIXES,
    ) -> None:
        root = os.fspath(root)
        endings = tuple(suffix.lower() for suffix in ([suffixes] if isinstance(suffixes, str) else suffixes))
        loose, folders = _contents(root, endings)
        self.classes = [entry.name for entry in folders] if classes is None else list(classes)
        labels = {name: label for label, name in enumerate(self.classes)}
        if len(labels) < len(self.classes):
            raise ValueError("classes holds a name twice.")
        for entry in folders:
            if entry.name not in labels:
                raise ValueError(f"The folder '{entry.path}' is not among the {len(labels)} names in classes.")
            above = frozenset({os.path.realpath(root)})
            self.extend((path, labels[entry.name]) for path in _images_under(entry.path, endings, above))
        layout = f"Images belong in one folder for each class, as in '{os.path.join(root, 'cat', '1.jpg')}'."
        if not self:
            raise FileNotFoundError(f"No class folder in '{root}' holds an image. {layout}")
        if loose:
            warnings.warn(f"Left out {len(loose)} without a class, such as '{loose[0]}'. {layout}", stacklevel=2)


def _images_under(path: str, endings: tuple[str, ...], above: frozenset[str]) -> Iterator[str]:
    real_path = os.path.realpath(path)
    if real_path in above:  # A symbolic link leads in a circle.
        return
    images, folders = _contents(path, endings)
    yield from images
    for entry in folders:
        yield from _images_under(entry.path, endings, above | {real_path})


def _contents(path: str, endings: tuple[str, ...]) -> tuple[list[str], list[os.DirEntry[str]]]:
    """Return a folder's images and its folders, each sorted by name."""
    with os.scandir(path) as listing:
        entries = [entry for entry in listing if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    entries.sort(key=lambda entry: entry.name)
    images = [entry.path for entry in entries if entry.name.lower().endswith(endings) and not entry.is_dir()]
    return images, [entry for entry in entries if entry.is_dir()]
