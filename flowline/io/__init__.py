"""Data nodes: values that know where data is, and how to load, save and stream it unchanged."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowline.io.base import IO, Rows, data_node
    from flowline.io.csv import CSV
    from flowline.io.documents.bytes import Bytes
    from flowline.io.documents.json import JSON, JSONLines
    from flowline.io.documents.numpy import NumPy
    from flowline.io.documents.pickle import Pickle
    from flowline.io.documents.text import Text
    from flowline.io.documents.yaml import YAML
    from flowline.io.errors import DataError
    from flowline.io.excel import Excel
    from flowline.io.file import File
    from flowline.io.files import Files
    from flowline.io.generic import Generic
    from flowline.io.mongo import Mongo
    from flowline.io.parquet import Parquet
    from flowline.io.sql import SQL
    from flowline.io.value import Value

__all__ = [
    "CSV",
    "IO",
    "JSON",
    "SQL",
    "YAML",
    "Bytes",
    "DataError",
    "Excel",
    "File",
    "Files",
    "Generic",
    "JSONLines",
    "Mongo",
    "NumPy",
    "Parquet",
    "Pickle",
    "Rows",
    "Text",
    "Value",
    "data_node",
]
# Each name is imported on first use, from the module that is named after it unless listed here.
_MODULES = {"IO": "base", "Rows": "base", "data_node": "base", "DataError": "errors"}
_DOCUMENTS = "Bytes", "JSON", "NumPy", "Pickle", "Text", "YAML"
_MODULES |= {name: f"documents.{name.lower()}" for name in _DOCUMENTS} | {"JSONLines": "documents.json"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"{__name__}.{_MODULES.get(name, name.lower())}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
