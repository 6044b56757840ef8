"""Any Python object, in a file."""

from __future__ import annotations

import pickle
from contextvars import ContextVar
from typing import Any, BinaryIO

from flowline.io.base import data_node
from flowline.io.errors import as_data_error
from flowline.io.file import File
from flowline.io.records import materialised

#: If set, it gathers the module and name of each class and function that a pickle brings in.
unpickled: ContextVar[set[tuple[str, str]] | None] = ContextVar("unpickled", default=None)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (names := unpickled.get()) is not None:
            names.add((module, name))
        return super().find_class(module, name)


@data_node
class Pickle(File):
    """Any object. Loading a pickle runs code from it, so load only files that you trust.

    >>> Pickle("model.p").save({"weights": (1, 2)})
    >>> Pickle("model.p").load()
    {'weights': (1, 2)}
    """

    def read(self, file: BinaryIO) -> Any:
        with as_data_error("Not a whole pickle", pickle.UnpicklingError, EOFError):
            return _Unpickler(file).load()

    def write(self, file: BinaryIO, data: Any) -> None:
        pickle.dump(materialised(data), file, protocol=5)
