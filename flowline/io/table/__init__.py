"""What all table formats share: the base of their nodes, and the conversions between Arrow and Python values."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flowline.io.table.node import Table as Table


def __getattr__(name: str) -> Any:
    if name != "Table":
        raise AttributeError(name)
    from flowline.io.table.node import Table

    return Table
