"""The two named constants of the language."""

import enum
from typing import Final


class Marker(enum.Enum):
    """The type of `EMPTY` and `STREAM`. Compare them with `is`."""

    EMPTY = enum.auto()
    STREAM = enum.auto()

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__

    def __bool__(self) -> bool:
        return self is not Marker.EMPTY


#: Stands in a row for a column that has no value there.
EMPTY: Final = Marker.EMPTY
#: As `per=STREAM`, makes the whole run a window's scope.
STREAM: Final = Marker.STREAM
