"""Lists a data set that is laid out as one folder for each class."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from flowline import storage
from flowline_ops._files import source_name

#: The endings of the files that `folder` lists by default.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".gif", ".tif", ".tiff", ".bmp"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)
# Unpacking a zip file that was made on a Mac leaves this folder.
_LITTER = "__MACOSX"
# This finds "train", "Training", "seg_train", "train2017" and "imagesTrain", but not "pretrained" or "strains".
_TRAINING = re.compile(r"(?<![A-Za-z])(?i:train|trn(?![a-z]))|Train")
# A folder such as "train_holdout" or "train_val" may well have been split off the training set.
_HELD_OUT = re.compile(r"(?<![a-z])(e?val(id(ation)?)?|test(ing)?|hold.?out|held.?out)(?![a-z])", re.IGNORECASE)


class folder(list[tuple[str, int]]):
    """The (path, label) of each image in the class folders under a path or URL, in the same order on every machine.

    >>> from pathlib import Path
    >>> for name in "pets/dog/b.jpg", "pets/cat/indoors/a.PNG", "pets/cat/notes.txt":
    ...     Path(name).parent.mkdir(parents=True, exist_ok=True)
    ...     Path(name).touch()
    >>> rows = folder("pets")
    >>> [(Path(path).name, label) for path, label in rows], rows.classes
    ([('a.PNG', 0), ('b.jpg', 1)], ['cat', 'dog'])

    A label is the position of its folder's name in `classes`: the sorted names, unless you give them.
    Give a validation set the training set's `classes`, so that a missing class cannot shift the labels.
    Without them, it is refused if a training folder beside it gives a class another label.
    Hidden files and folders are left out, and so are files whose names end in none of `suffixes`.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        *,
        classes: Sequence[str] | None = None,
        suffixes: Iterable[str] = SUFFIXES,
    ) -> None:
        endings = tuple(suffix.lower() for suffix in ([suffixes] if isinstance(suffixes, str) else suffixes))
        present = _classes_in(root)
        self.classes = present if classes is None else list(classes)
        labels = {name: label for label, name in enumerate(self.classes)}
        if len(labels) < len(self.classes):
            raise ValueError("classes holds a name twice.")
        if unknown := [name for name in present if name not in labels]:
            raise ValueError(
                f"The folder '{unknown[0]}' in {source_name(root)} is not among the {len(labels)} names in classes."
            )
        images = [name for name in storage.files_in(root) if name.lower().endswith(endings)]
        loose = [name for name in images if "/" not in name]
        names = sorted((name for name in images if "/" in name and f"/{_LITTER}/" not in f"/{name}"), key=_in_order)
        layout = "Images belong in one folder for each class, as in 'cat/1.jpg'."
        if not names:
            raise FileNotFoundError(f"No class folder in {source_name(root)} holds an image. {layout}")
        if classes is None:
            _check_against_training(root, labels)
        if loose:
            example = f"'{loose[0]}' in {source_name(root)}"
            warnings.warn(f"Left out {len(loose)} without a class, such as {example}. {layout}", stacklevel=2)
        self.extend(zip(_paths(root, names), (labels[name.partition("/")[0]] for name in names), strict=True))


def _classes_in(root: storage.Locatable) -> list[str]:
    entries = storage.entries(root).items()
    return sorted(name for name, is_folder in entries if is_folder and not name.startswith(".") and name != _LITTER)


def _in_order(name: str) -> str:
    """Return a key that sorts a folder's files before its folders, and each of them by name."""
    folders, _, file = name.rpartition("/")
    return folders.replace("/", "\1") + "\0" + file


def _paths(root: str | os.PathLike[str], names: list[str]) -> list[str]:
    """Join names to their folder. Under a relative path they stay relative."""
    if (start := storage.local_path(root)) is None:
        return storage.paths_in(root, names)
    start = os.path.join(start, "")
    return [start + name.replace("/", os.sep) for name in names]


def _check_against_training(root: str | os.PathLike[str], labels: dict[str, int]) -> None:
    for training in _training_folders(root):
        with suppress(OSError):  # What cannot be listed was not trained on from here.
            for label, name in enumerate(_classes_in(training)):
                if labels.get(name, label) != label:
                    raise ValueError(
                        f"The class '{name}' would have the label {labels[name]} in {source_name(root)}, and {label} "
                        f"in '{training}', since they hold different classes. Give both the same classes=, "
                        "such as the .classes of the training folder."
                    )


def _training_folders(root: str | os.PathLike[str]) -> Iterator[storage.Location]:
    """Yield what may be the training set of `root`: "train" for "val", and "train/images" for "val/images"."""
    location = storage.locate(root)
    if isinstance(location, storage.URL):
        inner, chain, outer = location.reveal().partition("::")
        scheme, _, path = inner.partition("://")
        start, end, parts = f"{scheme}://", chain + outer, path.rstrip("/").split("/")
    else:
        start, end, parts = "", "", os.path.normpath(location).split(os.sep)
    # The first part is a drive or a bucket, except in an archive.
    for depth in range(1, min(2, len(parts) - (not end)) + 1):
        split, *below = parts[-depth:]
        if _TRAINING.search(split) and not _HELD_OUT.search(split):
            return
        parent = start + "/".join(parts[:-depth]) + "/" + end
        try:
            siblings = _classes_in(parent)
        except (OSError, ValueError):  # One may have the right to list a folder, but not its parent.
            return
        # Beside a plain "test", the training set may have any name, such as "dev" or "learn".
        named = [sibling for sibling in siblings if _TRAINING.search(sibling)]
        for sibling in named or (siblings if _HELD_OUT.fullmatch(split) else []):
            if _HELD_OUT.search(sibling) and (sibling == split or not named):
                continue
            # An archive often unpacks into a second folder of its own name.
            yield storage.child(parent, "/".join([sibling, *(sibling if name == split else name for name in below)]))
