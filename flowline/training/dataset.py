"""A pipeline over a source, epoch after epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from more_itertools import consume, flatten

from flowline.engine.runtime.counts import RowCounts
from flowline.engine.runtime.failure_log import Report
from flowline.errors import SchemaError
from flowline.model.options import one_of, whole_number
from flowline.model.step import calling
from flowline.plan.lower import recipe_of
from flowline.running.results import Outcome, Stream
from flowline.running.runner import Runner
from flowline.training.counting import output_count
from flowline.training.laps import Laps
from flowline.training.order import Split
from flowline.training.report import PassReport
from flowline.training.source import EpochSource
from flowline.training.state import Position, restored, saved, shape_of

if TYPE_CHECKING:
    from flowline.training.loader_epochs import LoaderEpochs


class Dataset(Outcome):
    """What `Pipeline.dataset` gives. Each pass over it is the next epoch.

    `failures` and `stats()` are those of the latest pass.
    """

    def __init__(
        self,
        runner: Runner,
        source: Any,
        shuffle: bool,
        seed: int,
        shard: tuple[int, int] | None,
        uneven: Literal["drop", "pad"] | None,
        steps_per_epoch: int | None,
        prefetch: int,
        progress: bool = False,
    ) -> None:
        self.columns = runner.columns
        one_of(shuffle, "shuffle", (True, False), "dataset")
        seed = whole_number(seed, "seed", "dataset", least=0)
        self._is_sharded = shard is not None
        self._split = Split(_shard(shard), one_of(uneven, "uneven", (None, "drop", "pad"), "dataset"))
        self._steps = None if steps_per_epoch is None else whole_number(steps_per_epoch, "steps_per_epoch", "dataset")
        self._progress = progress
        self._source = EpochSource(source, runner.names, shuffle, seed)
        self._laps = Laps(runner, self._source, whole_number(prefetch, "prefetch", "dataset", least=0))
        recipe = recipe_of(runner.output)
        self._shape = shape_of(recipe)
        self._unordered = next((str(step) for step in calling(runner.steps) if not step.options.ordered), None)
        self._position = Position(0)
        self._is_begun = False  # Whether a pass has taken `_position`, or the next one will.
        self._reported = PassReport()
        self._copies: LoaderEpochs | None = None
        self._restored_for: Split | None = None

    @property
    def epoch(self) -> int:
        """The epoch of the pass under way. Once that has ended, or if there is none, the epoch of the next."""
        if (epoch := self._epoch_after_workers()) is not None:
            return epoch
        return self._position.epoch + (self._is_begun and self._position.is_finished)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, from its start. A position restored in this epoch is kept."""
        epoch = whole_number(epoch, "the epoch", "set_epoch", least=0)
        position = self._next_position()
        self._move_to(position if position.epoch == epoch else Position(epoch))

    def __iter__(self) -> Iterator[Any]:
        self._next_position()
        # A loader's workers advance in step, so the first one's bar serves for all.
        return self._shown() if self._progress and not self._split.worker[0] else self._rows()

    def __len__(self) -> int:
        """The rows of a whole epoch. It raises TypeError where they cannot be counted without running it."""
        return self._count(self._split)

    def __bool__(self) -> bool:
        return True

    def state_dict(self) -> dict[str, Any]:
        """The position after the last row given, as a small dict of JSON's types."""
        if self._epoch_after_workers() is not None:
            raise RuntimeError(
                "This dataset was read in DataLoader workers, whose positions this process cannot know. "
                "Use torchdata's StatefulDataLoader and its state_dict(), or num_workers=0."
            )
        has_ended = self._is_begun and self._position.is_finished
        return self._state(Position(self.epoch) if has_ended else self._position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass give the rest of the saved epoch. A state that does not fit raises ValueError."""
        position = restored(state, self._settings(), self._laps.points)
        if self._unordered and position.rows and not position.is_finished:
            raise ValueError(f"This state is from within an epoch, and {self._unordered} has ordered=False.")
        self._restored_for = self._split
        self._move_to(position)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reported": PassReport()}

    def __repr__(self) -> str:
        return f"<Dataset of ({', '.join(self.columns)}) at epoch {self.epoch}>"

    def _epoch_after_workers(self) -> int | None:
        return self._copies.moved_to() if self._copies else None

    def _move_to(self, position: Position) -> None:
        self._position, self._is_begun = position, False
        if self._copies:
            self._copies.go_to(position.epoch, position.is_within)

    def _next_position(self) -> Position:
        """Leave any pass that has begun, here or in workers."""
        if (epoch := self._epoch_after_workers()) is not None:
            self._move_to(Position(epoch))
        elif self._is_begun:
            self._move_to(Position(self._position.epoch + 1))
        return self._position

    def _state(self, position: Position) -> dict[str, Any]:
        position.update()
        if self._unordered and position.rows and not position.is_finished:
            raise RuntimeError(f"No position within an epoch can be saved, since {self._unordered} has ordered=False.")
        return saved(self._settings(), position)

    def _settings(self) -> dict[str, Any]:
        return {
            "pipeline": self._shape,
            "seed": self._source.seed,
            "shuffle": self._source.shuffle,
            "source_length": self._source.length(),
            "mix": self._source.mixture(),
            "shard": self._split.shard,
            "uneven": self._split.uneven,
            "worker": self._split.worker,
            "steps_per_epoch": self._steps,
        }

    def _count(self, split: Split) -> int:
        if (quota := self._quota(split)) is not None:
            return quota
        length = self._source.length()
        if length is None or self._laps.regular is None:
            cause = "its source has no length" if length is None else "a step decides from their values"
            raise TypeError(f"This dataset's rows cannot be counted, since {cause}. steps_per_epoch= fixes a number.")
        return output_count(self._laps.regular, len(split.positions(length)))

    def _quota(self, split: Split) -> int | None:
        """The split's part of `steps_per_epoch`. A loader worker that has no rows of the shard has no part in it."""
        if self._steps is None:
            return None
        index, workers = split.worker
        if (length := self._source.length()) is not None:
            workers = max(min(workers, len(replace(split, worker=(0, 1)).positions(length))), 1)
        return len(range(index, self._steps, workers)) if index < workers else 0

    def _report(self) -> Report:
        return self._reported.so_far()

    def _counts(self) -> RowCounts | None:
        return self._reported.counts()

    def _shown(self) -> Iterator[Any]:
        from flowline.running.progress import shown

        at, workers, total = self._next_position(), self._split.worker[1], None
        with suppress(TypeError):
            total = len(self)
        title = f"epoch {at.epoch}, worker 1 of {workers}" if workers > 1 else f"epoch {at.epoch}"
        yield from shown(self._rows(), total, initial=at.rows, desc=title)

    def _rows(self) -> Iterator[Any]:
        """A pass takes its epoch only when asked for a row, since libraries call `iter` just to see if they can."""
        at, own = self._next_position(), self._split
        self._is_begun, self._reported = True, PassReport()
        if self._copies:
            self._copies.go_to(at.epoch + 1)
        quota, note = self._quota(own), self._reported.add
        while not at.is_finished:
            with closing(self._laps.after(at, own.before(at.borrowed), quota, note)) as laps:
                for rows in laps:
                    yield from rows
            if quota is None or at.rows == quota:
                at.is_finished = True
            else:
                self._borrow(at, own, note)

    def _borrow(self, at: Position, own: Split, note: Callable[[Stream], None]) -> None:
        """A loader worker without rows turns to the worker before it, and goes on where that one will stop."""
        if at.borrowed + 1 >= own.worker[1]:
            raise ValueError(f"steps_per_epoch cannot be reached: a pass over shard {own.shard} gave no row.")
        borrowed, ahead = at.borrowed + 1, Position(at.epoch)
        taken = sum(self._quota(own.before(back)) or 0 for back in range(1, borrowed + 1))
        with closing(self._laps.after(ahead, own.before(borrowed), taken, note)) as laps:
            consume(flatten(laps))
        at.borrowed, at.lap, at.mark, at.skip = borrowed, ahead.lap, ahead.mark, ahead.skip


def _shard(shard: Any) -> tuple[int, int]:
    if shard is None:
        return 0, 1
    if not (isinstance(shard, tuple | list) and len(shard) == 2):
        raise SchemaError(f"dataset needs shard to be (index, count), not {shard!r}.")
    index = whole_number(shard[0], "a shard's index", "dataset", least=0)
    count = whole_number(shard[1], "the count of shards", "dataset")
    if index >= count:
        raise SchemaError(f"dataset got shard={tuple(shard)}, but shards are (index, count), counted from 0.")
    return index, count
