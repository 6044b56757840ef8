"""Runs a pipeline over an epoch of a source, from any position, and keeps that position up to date."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from itertools import compress, islice, repeat
from operator import length_hint
from typing import Any

from more_itertools import ilen

from flowline.engine.runtime.source import Source
from flowline.engine.runtime.tracking import Tracking
from flowline.model.verbs import WindowStep
from flowline.plan.resuming import resume_points, split_mark
from flowline.running.results import Stream, Streaming
from flowline.running.runner import Runner
from flowline.running.sources import is_in_memory, open_rows
from flowline.training.counting import output_count, regular_steps, stride_of
from flowline.training.order import Split
from flowline.training.source import EpochSource, Lap
from flowline.training.state import Position

#: Where chance decides what passes, `steps_per_epoch` tries so many input rows in vain before it gives up.
_PATIENCE = 1000


class Laps:
    """A lap is one run over a split of the source. Only `steps_per_epoch` makes several in an epoch.

    With `span_epochs`, there is one endless series of laps, which `steps_per_epoch` cuts into epochs.
    """

    def __init__(self, runner: Runner, source: EpochSource, prefetch: int, span_epochs: bool) -> None:
        self._runner, self._source, self._prefetch, self.span_epochs = runner, source, prefetch, span_epochs
        self.points, self.regular = resume_points(runner.output), regular_steps(runner.output)
        # With a stride, a row's mark follows from its number, which spares the cost of carrying it.
        self._stride = None if self.regular is None else stride_of(self.regular)
        self._has_marks = self.points is not None and self._stride is None
        self._gives_children = len(runner.output.level or ()) > 1
        numbering = runner.numbering(self._has_marks)
        self._numbers = {point.step: numbering.number(point.step) for point in self.points or ()}

    def after(
        self, at: Position, split: Split, quota: int | None, note: Callable[[Stream], None]
    ) -> Generator[Iterator[Any], None, None]:
        """The rows of each lap after `at`: one lap, or enough to reach `quota` or to show that none will."""
        empty_laps = 0
        while at.rows != quota:
            first, marks, skips = split_mark(self.points or (), at.mark)
            lap, stream = self._open(at, split, first, marks, skips)
            with stream:
                note(stream)
                rows = iter(stream)
                self._catch_up(rows, at)
                rows = self._followed(rows if quota is None else islice(rows, quota - at.rows), at, first, lap)
                try:
                    yield rows
                finally:
                    at.update()
                    at.follower = None
            empty_laps = 0 if at.skip or at.mark is not None or at.dealt else empty_laps + 1
            if quota in (None, at.rows) or (empty_laps and empty_laps > self._further_tries(split)):
                return
            at.lap, at.mark, at.skip, at.dealt = at.lap + 1, None, 0, 0

    def jump(self, at: Position, split: Split, rows: int, refills: bool) -> bool:
        """Move the lap and the mark of `at` so many rows on, if that can be done without making those rows."""
        per_lap = self._per_lap(split)
        if at.bookmark and at.bookmark.earlier_weights and not self._source.is_endless:
            per_lap = None  # A change of weights may have changed it.
        if per_lap and (self._stride or at.mark is None):
            number = self._first(at) // (self._stride or 1) + at.skip + rows
            if refills and at.dealt and number >= (rest := self._per_lap(replace(split, dealt=at.dealt)) or 0):
                number, at.lap, at.dealt = number - rest, at.lap + 1, 0
            laps, number = divmod(number, per_lap) if refills else (0, min(number, per_lap))
            at.lap += laps
            at.mark, at.skip = (self._mark_of(number), 0) if self._stride and number else (None, number)
            return True
        if not rows and self.points == [] and not self._gives_children and at.skip == 1 and at.mark is not None:
            at.mark, at.skip = at.mark + 1, 0  # The last row need not be made again.
        return not rows

    def inputs_used(self, at: Position) -> int | None:
        """The input rows that have come out, if they are the first of the split and no later row needs them."""
        is_tiled = all(isinstance(step, WindowStep) and step.size == step.step for step in self.regular or ())
        return self._first(at) + at.skip * self._stride if self._stride and is_tiled else None

    def are_level(self, at: Position, split: Split) -> bool:
        """Whether all ranks and workers stand at the lap and the input row of `at`, after equally many rows.

        One whose shard is shorter starts its next lap sooner. The first is the longest, and the last the shortest.
        """
        ranks, workers, (*_, first_lap, dealt) = split.shard[1], split.worker[1], at.origin
        if (workers == 1 and (ranks == 1 or split.uneven)) or self._source.is_iterator:  # An iterator has one lap.
            return True
        first = Split((0, ranks), split.uneven, (0, workers))
        last = Split((ranks - 1, ranks), split.uneven, (workers - 1, workers))
        for earlier in (dealt, 0)[: at.lap - first_lap]:
            longest, shortest = (self._per_lap(replace(each, dealt=earlier)) for each in (first, last))
            if longest is None or longest != shortest:
                return False
        if not (used := self.inputs_used(at)):
            return True
        latest = range(used - (self._stride or 1), used)
        found = self._source.count_rows(at.lap, replace(last, dealt=at.dealt), latest)
        return output_count(self.regular or [], found) > 0

    def _per_lap(self, split: Split) -> int | None:
        length = self._source.length()
        if length is None or self.regular is None:
            return None
        return output_count(self.regular, len(split.positions(length)))

    def _first(self, at: Position) -> int:
        return split_mark(self.points or (), at.mark)[0]

    def _mark_of(self, number: int) -> Any:
        """That of a lap's output row, where there is a stride."""
        mark: Any = number * (self._stride or 1)
        for _ in self.points or ():
            mark = (mark,)
        return mark

    def _open(
        self, at: Position, split: Split, first: int, marks: dict[Any, Any], skips: dict[Any, int]
    ) -> tuple[Lap, Stream]:
        runner, source = self._runner, self._source
        epoch, lap_number = (at.lap, 0) if self.span_epochs and at.revision else (at.epoch, at.lap)
        source.follow_revision(at.revision, epoch)
        lap = source.open(epoch, lap_number, replace(split, dealt=at.dealt), first, at.bookmark)
        tracking = Tracking(
            seed=(source.seed, epoch, lap_number) if lap_number else (source.seed, epoch),
            first_position=first,
            identities=lap.identities,
            whole=split.start or None,
            shuffle_key=(split.start,) if split.start and at.revision else (),
            marks={self._numbers[step]: mark for step, mark in marks.items()},
            skips={self._numbers[step]: count for step, count in skips.items()},
        )
        rows = Source(
            open_rows(lap.rows, runner.names),
            source.is_in_memory or is_in_memory(lap.rows),
            lambda position: lap.index_at(first + position),
            runner.table_opener(source.table(), lap.indexes),
        )
        return lap, runner.stream(rows, Streaming(self._prefetch, stats=True), tracking, self._has_marks)

    def _catch_up(self, rows: Iterator[Any], at: Position) -> None:
        """Pass over the rows that were given before the position was saved."""
        if not at.skip:
            return
        # They get their marks anew: one row can have several, all valid, and a state may have been saved without one.
        passed, earlier = Position(at.epoch), islice(rows, at.skip)
        if ilen(_of_children(earlier, passed, False) if self._has_marks else earlier) < at.skip:
            if not at.rows:  # The source has shrunk between epochs, so the next lap starts.
                return
            raise ValueError(
                "The saved position lies past the end of this epoch: the source or a function has changed."
            )
        if self._has_marks:
            at.mark, at.skip = passed.mark, passed.skip

    def _followed(self, rows: Iterator[Any], at: Position, first: int, lap: Lap) -> Iterator[Any]:
        """`rows`, with `at` following them. They are counted in C, and the position worked out when it is asked for."""
        unread, before, passed = repeat(True, sys.maxsize), at.rows, at.skip

        def follow() -> None:
            given = sys.maxsize - length_hint(unread)
            at.rows = before + given
            if self.points is None:
                at.skip = passed + given
            elif self._stride and given:
                at.mark, at.skip = self._mark_of(first // self._stride + passed + given - 1), 1
            elif given and not self._gives_children:
                at.skip = 1
            if lap.bookmark:
                at.bookmark = lap.bookmark(self._first(at))

        at.follower = follow
        if self._has_marks:
            unmarked = _of_children if self._gives_children else _of_top_rows
            rows = unmarked(rows, at, len(self._runner.columns) == 1)
        return compress(rows, unread)

    def _further_tries(self, split: Split) -> int:
        length = self._source.length()
        rows = 100 if length is None else len(split.positions(length))
        return _PATIENCE // rows if rows and (self._source.shuffle or self._runner.random_steps) else 0


def _of_top_rows(rows: Iterator[Any], at: Position, is_bare: bool) -> Iterator[Any]:
    """`rows` without their marks, of which each has its own."""
    if is_bare:
        for row, at.mark in rows:
            yield row
    else:
        for row in rows:
            at.mark = row[-1]
            yield row[:-1]


def _of_children(rows: Iterator[Any], at: Position, is_bare: bool) -> Iterator[Any]:
    """`rows` without their marks, which the children of one row share."""
    for row in rows:
        if (mark := row[-1]) == at.mark:
            at.skip += 1
        else:
            at.mark, at.skip = mark, 1
        yield row[0] if is_bare else row[:-1]
