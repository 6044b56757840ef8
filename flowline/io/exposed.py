"""The forms in which rows are loaded."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import field
from typing import Any, Literal, get_args

from flowline.extras import require
from flowline.io.base import IO, data_node
from flowline.io.errors import DataError, brief, located
from flowline.io.names import listed

ExposedType = Literal["pandas", "numpy", "arrow", "polars", "records", "values"]


def require_arrow() -> None:
    """Call this before importing the modules that convert tables, so that a missing extra is named."""
    require("pyarrow", extra="data")


@data_node
class Exposed(IO):
    """A data source whose rows load in the form that `exposed_type` names."""

    exposed_type: ExposedType = field(default="pandas", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.exposed_type not in get_args(ExposedType):
            raise ValueError(f"exposed_type is one of {listed(get_args(ExposedType))}, not {self.exposed_type!r}.")


@data_node
class Documents(Exposed):
    """A data source whose rows are Python objects that need not share their keys."""

    exposed_type: ExposedType = field(default="records", kw_only=True)

    def _documents(self) -> Generator[Any, None, None]:
        raise NotImplementedError

    def _rows(self) -> Generator[Any, None, None]:
        return self._values() if self.exposed_type == "values" else self._documents()

    def _values(self) -> Generator[Any, None, None]:
        with located(self.place), closing(self._documents()) as documents:
            for document in documents:
                if isinstance(document, dict) and len(document) != 1:
                    raise DataError(f'exposed_type="values" needs one column, but a row is {brief(document)}.')
                yield next(iter(document.values())) if isinstance(document, dict) else document

    def load(self) -> Any:
        rows = list(self._rows())
        if self.exposed_type in ("records", "values"):
            return rows
        require_arrow()
        from flowline.io.table.exposing import expose_documents

        with located(self.place):
            return expose_documents(rows, self.exposed_type)
