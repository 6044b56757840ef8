"""Any Python object, in a file."""

from __future__ import annotations

import pickle
from typing import Any, BinaryIO

from flowline import moved
from flowline.io.base import data_node
from flowline.io.errors import as_data_error
from flowline.io.file import File
from flowline.io.records import materialised


@data_node
class Pickle(File):
    """Any object. Loading a pickle runs code from it, so load only files that you trust.

    >>> Pickle("model.p").save({"weights": (1, 2)})
    >>> Pickle("model.p").load()
    {'weights': (1, 2)}
    """

    def read(self, file: BinaryIO) -> Any:
        with as_data_error("Not a whole pickle", pickle.UnpicklingError, EOFError):
            return moved.load(file)

    def write(self, file: BinaryIO, data: Any) -> None:
        pickle.dump(materialised(data), file, protocol=5)
