"""Reads sources that cannot be indexed so that they can go on after any row.

Each reader here yields pairs of a row and a *cursor*: a small value of JSON's types that says where the reader stands
after that row. Given a cursor, it yields the pairs that follow. None is the start.

>>> pairs = list(read(["a", "b", "c"], Reading(("letter",)), None))
>>> pairs, list(read(["a", "b", "c"], Reading(("letter",)), pairs[0][1]))
([('a', 1), ('b', 2), ('c', 3)], [('b', 2), ('c', 3)])

A mix's cursor holds one for each of its sources. Files are read as a mix too, of a few lanes of files.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, count, islice
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from flowline.engine.runtime.randomness import fractions
from flowline.model.iterators import stop
from flowline.running.sources import open_rows
from flowline.training.indexing import Reader, column_reader, is_indexable, length_of, reader
from flowline.training.order import Order, Permutation, Split

Pairs = Generator[tuple[Any, Any], None, None]
#: Gives the pairs after a cursor.
Opener = Callable[[Any], Pairs]
#: Weights that held before a restore changed them, each with the number of the row up to which it did.
EarlierWeights = Sequence[tuple[int, Sequence[float]]]

#: How many files or row groups a shuffled source reads at once. Saved positions rely on it, as on the next.
LANES = 8
_DRAWS_AT_ONCE = 256
_ENDED = "ended"


class Reading(NamedTuple):
    """Which rows of a source to read, and in which order."""

    names: tuple[str, ...]  # The input columns. Without any, rows come as the source itself gives them.
    epoch: int = 0
    shuffle_key: tuple[Any, ...] = ()  # Without one, the first pass is in the source's own order.
    share: tuple[int, int] = (0, 1)  # Which of how many disjoint parts to read.
    restarts: int = 0  # How often an endless mix has started the source again.

    @property
    def order_key(self) -> tuple[Any, ...]:
        return (self.shuffle_key, "again", self.restarts) if self.restarts else self.shuffle_key

    @property
    def draw_key(self) -> Any:
        is_plain = not self.order_key and self.share == (0, 1)
        return 0 if is_plain else (self.order_key, self.epoch, self.share)


def read(source: Any, how: Reading, cursor: Any) -> Pairs:
    """The pairs of any source after `cursor`. One that offers no way to jump is read from its start."""
    if how.restarts and hasattr(source, "set_epoch"):
        source.set_epoch(how.epoch + how.restarts)
    if hasattr(source, "_read_after"):  # A mix or a dataset.
        yield from source._read_after(how, cursor)
    elif how.names and (pieces := pieces_of(source, how.names)) is not None:
        yield from _of_pieces(pieces, how, cursor)
    elif is_indexable(source) and (how.names or how.restarts):
        length = length_of(source, how.names) or 0 if how.names else len(source)
        shuffled = Permutation((how.order_key, "order"), length).at if how.order_key else None
        blocks = Order(length, Split(how.share), shuffled, None).index_blocks(cursor or 0)
        yield from numbered(chain.from_iterable(map(row_reader(source, how.names), blocks)), cursor or 0)
    else:
        yield from _of_stream(open_rows(source, how.names) if how.names else iter(source), how.share, cursor or 0)


def row_reader(source: Any, names: tuple[str, ...]) -> Reader:
    return reader(source, names) if names else column_reader(source)


def pieces_of(source: Any, names: tuple[str, ...]) -> list[Callable[[], Iterator[Any]]] | None:
    """For a source of files or row groups, a function for each that gives its input rows."""
    if (pieces := source._pieces() if hasattr(source, "_pieces") else None) is None:
        return None
    return [partial(open_rows, SimpleNamespace(__flowline_rows__=piece), names) for piece in pieces]


def numbered(rows: Iterator[Any], before: int) -> Iterator[tuple[Any, int]]:
    """Pairs whose cursor is the count of rows."""
    return zip(rows, count(before + 1))


def shared(open_whole: Opener, share: tuple[int, int], cursor: Any) -> Pairs:
    """Every `count`th pair of a source, for a share `(index, count)`."""
    with closing(open_whole(cursor)) as pairs:
        yield from islice(pairs, share[0] if cursor is None else share[1] - 1, None, share[1])


def _of_stream(rows: Iterator[Any], share: tuple[int, int], before: int) -> Pairs:
    try:
        yield from numbered(islice(rows, share[0] + before * share[1], None, share[1]), before)
    finally:
        stop(rows)


def _of_pieces(pieces: list[Callable[[], Iterator[Any]]], how: Reading, cursor: Any) -> Pairs:
    """Deals whole pieces to the shares. Of those that are left over, each is read by a few, which share its rows."""
    if how.order_key:
        pieces = [pieces[at] for at in Permutation((how.order_key, "pieces"), len(pieces)).at(np.arange(len(pieces)))]
    (index, shares), left_over = how.share, len(pieces) % how.share[1]
    own = [(piece, (0, 1)) for piece in pieces[index : len(pieces) - left_over : shares]]
    if left_over:
        turn, at = divmod(index, left_over)
        own.append((pieces[at - left_over], (turn, len(range(at, shares, left_over)))))
    if not how.order_key:
        return _of_lane(own, len(pieces), cursor)
    for lane in cursor[2:] if cursor else ():
        if lane not in (None, _ENDED) and lane[2] != len(pieces):
            raise ValueError(
                f"This shuffled pass began over {lane[2]} files or row groups, and now there are {len(pieces)}, so "
                "rows would be lost or repeated. Name a fixed set of files, as {000..099} does."
            )
    lanes: list[Opener] = [partial(_of_lane, own[lane::LANES], len(pieces)) for lane in range(min(LANES, len(own)))]
    return drawn(lanes, [1.0] * len(lanes), ("lanes", how.draw_key), cursor)


def _of_lane(pieces: list[tuple[Callable[[], Iterator[Any]], tuple[int, int]]], total: int, cursor: Any) -> Pairs:
    """One piece after another. The cursor is the piece's number, the rows taken from it, and the source's `total`."""
    first, before, _ = cursor or (0, 0, total)
    for number, (piece, share) in enumerate(pieces[first:], first):
        with closing(_of_stream(piece(), share, before)) as pairs:
            for row, taken in pairs:
                yield row, (number, taken, total)
        before = 0


def drawn(
    sources: Sequence[Opener],
    weights: Sequence[float],
    key: tuple[Any, ...],
    cursor: Any,
    *,
    ends_with_first: bool = False,
    earlier: EarlierWeights = (),
) -> Pairs:
    """Takes each row from a source that is drawn by weight, among those that have not ended.

    The cursor is the count of rows, the count of random numbers used, and each source's own cursor.
    """
    rows, draws, *cursors = cursor or (0, 0, *[None] * len(sources))
    opened = {part: source(cursors[part]) for part, source in enumerate(sources) if cursors[part] != _ENDED}
    try:
        while opened:
            until, now = next((each for each in earlier if rows < each[0]), (rows + _DRAWS_AT_ONCE, weights))
            live, in_block = list(opened), _DRAWS_AT_ONCE - draws % _DRAWS_AT_ONCE
            edges, block_end = np.cumsum([now[part] for part in live]), draws + in_block
            points = fractions(key, draws, min(in_block, until - rows)) * edges[-1]
            for choice in np.searchsorted(edges[:-1], points, side="right").tolist():
                if (pair := next(opened[part := live[choice]], None)) is None:
                    if ends_with_first:
                        return
                    del opened[part]
                    cursors[part], draws = _ENDED, block_end
                    break
                rows, draws, cursors[part] = rows + 1, draws + 1, pair[1]
                yield pair[0], (rows, draws, *cursors)
    finally:
        stop(*opened.values())
