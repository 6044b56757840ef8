"""What a saved position knows of its source, beyond the number of the input row at which it starts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from flowline.training.cursors import EarlierWeights, Pairs

#: The cursors of so many recent rows are kept, and as many again of every `_SPARSE`th row.
_KEPT, _SPARSE = 1 << 13, 1 << 9


class Bookmark(NamedTuple):
    """A place in one lap of one split. A lap that it does not name ignores it."""

    lap: tuple[int, ...]
    row: int = 0  # The input rows before `cursor`. A run that starts later reads on from there.
    cursor: Any = None
    #: For a mix: no row from this one on has had a part in any output, so new weights can start here.
    unread: int = 0
    earlier_weights: EarlierWeights = ()


class Trail:
    """Remembers a lap's recent cursors, since the source is read ahead of the position that is saved.

    One thread may read the rows while another asks for a bookmark.
    """

    def __init__(self, start: Bookmark) -> None:
        self._start = start
        self._recent: dict[int, tuple[int, Any]] = {}
        self._sparse: dict[int, tuple[int, Any]] = {}

    def rows(self, pairs: Pairs, first: int) -> Iterator[Any]:
        """The rows from number `first` on, of the pairs that follow the bookmark at which it started."""
        recent, sparse = self._recent, self._sparse
        with closing(pairs):
            for number, (row, cursor) in enumerate(pairs, self._start.row + 1):
                recent[number % _KEPT] = entry = number, cursor
                if not number % _SPARSE:
                    sparse[number // _SPARSE % _KEPT] = entry
                if number > first:
                    yield row

    def before(self, first: int) -> Bookmark:
        """The latest bookmark that is known from which a run can reach row `first`."""
        start = self._start
        for entry in self._recent.get(first % _KEPT), self._sparse.get(first // _SPARSE % _KEPT):
            if entry and first - _SPARSE < entry[0] <= first:
                return Bookmark(start.lap, *entry, start.unread, start.earlier_weights)
        return start
