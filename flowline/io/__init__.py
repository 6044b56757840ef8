"""Data sources: values that know where data is, and how to load, save and stream it unchanged."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowline.io.base import IO as IO
    from flowline.io.base import Rows as Rows
    from flowline.io.base import data_node as data_node
    from flowline.io.csv import CSV as CSV
    from flowline.io.documents.bytes import Bytes as Bytes
    from flowline.io.documents.json import JSON as JSON
    from flowline.io.documents.json import JSONLines as JSONLines
    from flowline.io.documents.numpy import NumPy as NumPy
    from flowline.io.documents.pickle import Pickle as Pickle
    from flowline.io.documents.text import Text as Text
    from flowline.io.documents.yaml import YAML as YAML
    from flowline.io.errors import DataError as DataError
    from flowline.io.excel import Excel as Excel
    from flowline.io.file import File as File
    from flowline.io.files import Files as Files
    from flowline.io.generic import Generic as Generic
    from flowline.io.mongo import Mongo as Mongo
    from flowline.io.parquet import Parquet as Parquet
    from flowline.io.sql import SQL as SQL
    from flowline.io.value import Value as Value

#: The module of each public name, which is imported on first use.
_MODULES = {
    **dict.fromkeys(("IO", "Rows", "data_node"), "base"),
    **{name: name.lower() for name in ("CSV", "Excel", "File", "Files", "Generic", "Mongo", "Parquet", "SQL", "Value")},
    **{name: f"documents.{name.lower()}" for name in ("Bytes", "JSON", "NumPy", "Pickle", "Text", "YAML")},
    "JSONLines": "documents.json",
    "DataError": "errors",
}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
