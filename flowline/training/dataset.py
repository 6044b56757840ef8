"""A pipeline over a source, epoch after epoch."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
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
from flowline.training.cursors import Pairs, Reading, shared
from flowline.training.laps import Laps
from flowline.training.order import Split
from flowline.training.report import PassReport
from flowline.training.source import EpochSource
from flowline.training.state import Position, States, earlier_weights, restored, saved, shape_of, state_of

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
        prefetch = whole_number(prefetch, "prefetch", "dataset", least=0)
        span_epochs = self._steps is not None and not self._source.permutes_rows
        self._laps = Laps(runner, self._source, prefetch, span_epochs)
        recipe = recipe_of(runner.output)
        self._shape = shape_of(recipe)
        self._unordered = next((str(step) for step in calling(runner.steps) if not step.options.ordered), None)
        for inner in self._source.datasets:
            self._unordered = self._unordered or inner._unordered
        self._position = Position(0)
        self._is_begun = False  # Whether a pass has taken `_position`, or the next one will.
        self._reported = PassReport()
        self._copies: LoaderEpochs | None = None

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
        self._move_to(position if position.epoch == epoch else self._start_of(epoch))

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
        return self._state(self._start_of(self.epoch) if has_ended else self._position)

    def load_state_dict(self, state: States) -> None:
        """Make the next pass give the rest of the saved epoch. A state that does not fit raises ValueError.

        From a list of all ranks' states, it takes its own.
        """
        self._load(state, in_step=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reported": PassReport()}

    def __repr__(self) -> str:
        return f"<Dataset of ({', '.join(self.columns)}) at epoch {self.epoch}>"

    def _epoch_after_workers(self) -> int | None:
        return self._copies.moved_to() if self._copies else None

    def _load(self, states: States, in_step: bool) -> None:
        """`in_step` says that all ranks take equally many rows, as those of a process group must."""
        self._source.probe.expire()
        state, settings = state_of(states, self._split.shard), self._settings()
        at = self._restored(state, settings)
        if self._unordered and at.rows and not at.is_finished:
            raise ValueError(f"This state is from within an epoch, and {self._unordered} has ordered=False.")
        if weights := earlier_weights(state, settings):
            everyone = [] if state is states else [self._restored(each, settings) for each in states]
            at = self._reweighted(at, everyone or [at], weights)
        if at.is_within and (old := at.split) and old != self._split:
            if self._goes_on(at):
                at = self._taken_over(at, old, self._split, in_step)
            else:
                at = self._from_shard(at, old.shard, in_step)
        self._move_to(at)

    def _restored(self, state: Any, settings: dict[str, Any]) -> Position:
        """Between epochs, the earlier ones count with the `steps_per_epoch` that they had."""
        at = restored(state, settings, self._laps.points)
        if at.is_within or not at.revision:
            return at
        steps = state["steps_per_epoch"]
        if not self._laps.span_epochs:
            return Position(at.epoch) if steps else at
        quota = self._part_of(steps or 0, at.split or self._split)
        if steps != self._steps:
            at.origin = (*at.counted_back(at.origin[:2], quota), *at.origin[2:])
        return replace(at, behind=at.counted_back(at.behind, quota))

    def _reweighted(self, at: Position, everyone: list[Position], earlier: tuple[float, ...]) -> Position:
        """`at` for a mix whose weights were `earlier`. Those still hold for the rows that a resumed run makes again.

        Shards that deal out one order must all change it at one place, which is past the rows that `everyone` has read.
        """
        own = self._split
        stride = own.stride if self._source.has_one_order(own) else 1
        sharing = everyone if stride > 1 else [at]
        if not any(map(self._is_under_way, sharing)):
            return replace(at, bookmark=None)
        bookmarks = [each.bookmark for each in sharing if each.bookmark and not (each.behind and each.rows)]
        if at.split != own:
            reason = "this state is another shard's. Give each rank its own state, on the same number of ranks"
        elif stride > own.shard[1]:
            reason = 'DataLoader workers deal out one order. Use until="forever" without uneven='
        elif len({each.split for each in sharing}) != stride:
            reason = "the ranks deal out one order. Give each of them the list of all ranks' states"
        elif len(bookmarks) < len(sharing) or not at.bookmark:
            reason = "a state does not say how far the mix was read. Use a later one"
        elif len({(each.epoch, each.lap) for each in sharing}) > 1:
            reason = "the ranks are in different passes over the mix. Use later states"
        else:
            end = at.dealt + stride * max(bookmark.unread for bookmark in bookmarks)
            periods = (*at.bookmark.earlier_weights, (end, earlier))
            return replace(at, bookmark=at.bookmark._replace(earlier_weights=periods))
        raise ValueError(
            f"This state was saved with mix weights {list(earlier)}. They cannot change here, since {reason}, or keep "
            "the weights until the mix has ended."
        )

    def _goes_on(self, at: Position) -> bool:
        """Whether the epoch of `at` starts where the last one stopped."""
        return self._laps.span_epochs and at.revision > 0

    def _is_under_way(self, at: Position) -> bool:
        """Whether the next pass would start within a lap."""
        if at.is_finished and not self._laps.span_epochs:
            return False
        return bool(at.mark is not None or at.skip or at.dealt or (at.behind and at.rows))

    def _from_shard(self, at: Position, shard: tuple[int, int], in_step: bool) -> Position:
        """This shard's position, when another `shard` stood `at` one and all had given equally many rows."""
        own, used = self._split, self._laps.inputs_used(at)
        if at.bookmark and at.bookmark.earlier_weights and not at.is_finished:
            raise ValueError(f"The mix's weights changed in this epoch, so this state serves only shard {list(shard)}.")
        has_one_order = self._source.has_one_order(own)
        if used is not None and self._steps is None and own.worker[1] == 1 and not at.behind and has_one_order:
            return replace(at, mark=None, skip=0, dealt=at.dealt + used * shard[1], bookmark=None, split=own)
        if in_step and shard[1] == own.shard[1]:
            return self._after_rows(at, at.rows)
        raise ValueError(
            f"This state was saved within an epoch with shard {list(shard)}, and this dataset has {list(own.shard)}. "
            "The rest of an epoch can be dealt out anew only where each input row gives one output row, or goes in "
            "order into one batch, without DataLoader workers, and without steps_per_epoch over shuffled rows. An "
            "endless mix and shuffled files also need uneven=. Use a state from between epochs."
        )

    def _taken_over(self, at: Position, old: Split, own: Split, in_step: bool = True) -> Position:
        """Where laps span epochs: the position of `own`, when all ranks and workers of `old` had come to `at`."""
        behind, workers = at.behind or (at.epoch, at.rows), old.worker[1]
        # The old split read up to here. Any later epochs were read by copies of this dataset in workers.
        end = (at.epoch, at.rows) if at.is_within else (behind[0], 0)
        is_alike = (old.shard[1], workers, old.uneven) == (own.shard[1], own.worker[1], own.uneven)
        # Places that were dealt out at the origin hold only in the same order, which `uneven` may change.
        has_read = end != at.origin[:2] or (at.origin[3] and old.uneven != own.uneven)
        if at.bookmark and at.bookmark.earlier_weights:
            reason = "the mix's weights have changed, after which each rank needs its own state"
        elif not has_read or (is_alike and in_step and (old.worker == own.worker or not at.origin[1])):
            return replace(at, split=own).rewound()
        elif self._laps.inputs_used(at) is None:
            reason = "a step does not turn each input row, or each batch of them in order, into one output row"
        elif not (self._source.has_one_order(old) and self._source.has_one_order(own)):
            reason = "shuffled files and endless mixes are dealt out in larger parts, unless both runs have uneven="
        elif workers > 1 and (at.is_within or at.origin[1] or (self._steps or 0) % workers):
            reason = "the DataLoader workers may not have given equally many rows"
        else:
            stop = replace(at, epoch=end[0], behind=behind, is_finished=False)
            stop = stop.rewound() if behind > end else stop
            self._catch_up(stop, old)
            if self._laps.are_level(stop, old):
                dealt = stop.dealt + (self._laps.inputs_used(stop) or 0) * old.stride
                return replace(at, origin=(*end, stop.lap, dealt), bookmark=None, split=own).rewound()
            reason = "one with a shorter shard may have started its next pass first. Among ranks, uneven= prevents that"
        raise ValueError(
            f"With steps_per_epoch each epoch goes on from the last, but {_described(own)} cannot go on from "
            f"{_described(old)}, since {reason}. Keep the earlier settings, or use a new dataset without a state. "
            f"That starts at the first row again, or after set_epoch({at.epoch}) as if it had run the earlier epochs "
            "itself, which skips rows on more ranks and repeats rows on fewer."
        )

    def _after_rows(self, at: Position, rows: int) -> Position:
        """The position after so many rows of the epoch of `at`, which the next pass will have to find."""
        at = replace(at, rows=rows, split=self._split)
        if self._goes_on(at):
            return at.rewound()
        return replace(at, lap=0, mark=None, skip=0, borrowed=0, behind=(at.epoch, 0))

    def _go_back(self, rows: int) -> None:
        """Make a restored position give its last `rows` again."""
        at = self._position
        rows = min(rows, at.rows)
        used = self._laps.inputs_used(replace(at, mark=None, skip=rows))
        if at.skip >= rows and not at.behind:
            self._move_to(replace(at, rows=at.rows - rows, skip=at.skip - rows))
        elif used and at.dealt and at.split and not self._steps:
            self._move_to(replace(at, rows=at.rows - rows, dealt=max(at.dealt - used * at.split.shard[1], 0)))
        else:
            self._move_to(self._after_rows(at, at.rows - rows))

    def _start_of(self, epoch: int) -> Position:
        """Where laps span epochs, it keeps what the present position knows of the way there."""
        at = self._position
        at.update()
        if at.epoch == epoch and not (self._is_begun or at.is_within):
            return at
        if not self._laps.span_epochs:
            return Position(epoch)
        if not at.revision:
            return Position(epoch, origin=(min(at.epoch, epoch), 0, 0, 0)).rewound()
        has_ended = at.rows == self._quota(at.split or self._split)
        known = at.behind or ((at.epoch + 1, 0) if has_ended else (at.epoch, at.rows))
        if known > (epoch, 0):
            return Position(epoch, origin=at.origin if at.origin[:2] <= (epoch, 0) else (0, 0, 0, 0)).rewound()
        return replace(at, epoch=epoch, rows=0, is_finished=False, behind=known, follower=None)

    def _move_to(self, position: Position) -> None:
        self._position, self._is_begun = position, False
        if self._copies:
            self._copies.go_to(position.epoch, position.is_within)

    def _next_position(self) -> Position:
        """Leave any pass that has begun, here or in workers."""
        if self._copies and (epoch := self._copies.moved_to()) is not None:
            self._move_to(self._after_workers(self._start_of(epoch), self._copies.workers()))
        elif self._is_begun:
            self._move_to(self._start_of(self._position.epoch + 1))
        return self._position

    def _after_workers(self, at: Position, workers: int) -> Position:
        """`at` as that of the first of the workers that have read the epochs before it."""
        if self._goes_on(at):
            first = replace(self._split, worker=(0, workers))
            with suppress(ValueError):  # The workers have raised it, and read nothing.
                at = self._own(at, first)
                return replace(at, behind=at.counted_back(at.behind, self._quota(first) or 0), split=first)
        return at

    def _state(self, position: Position) -> dict[str, Any]:
        position.update()
        if self._unordered and position.rows and not position.is_finished:
            raise RuntimeError(f"No position within an epoch can be saved, since {self._unordered} has ordered=False.")
        # Until a pass has taken it over, the position may still be that of other ranks or workers.
        split = position.split if position.split and self._goes_on(position) else self._split
        whose = {"shard": split.shard, "uneven": split.uneven, "worker": split.worker}
        return saved(self._settings() | whose, position)

    def _own(self, at: Position, own: Split) -> Position:
        """`at` for the split `own`. Between epochs this waits for a pass, since `as_torch` may yet change the split."""
        if at.split and at.split != own and self._goes_on(at) and not at.is_within:
            return self._taken_over(at, at.split, own)
        return at

    def _settings(self) -> dict[str, Any]:
        return {
            "pipeline": self._shape,
            "seed": self._source.seed,
            "shuffle": self._source.shuffle,
            "source_length": self._source.length(),
            "probe": self._source.probe.digest(),
            "mix": self._source.mixture(),
            "shard": self._split.shard,
            "uneven": self._split.uneven,
            "worker": self._split.worker,
            "steps_per_epoch": self._steps,
        }

    def _count(self, split: Split) -> int:
        if (quota := self._quota(split)) is not None:
            return quota
        length = None if self._source.is_endless else self._source.length()
        if length is None or self._laps.regular is None:
            cause = "its source has no length" if length is None else "a step decides from their values"
            raise TypeError(f"This dataset's rows cannot be counted, since {cause}. steps_per_epoch= fixes a number.")
        split.refuse_empty_shards(length)
        return output_count(self._laps.regular, len(split.positions(length)))

    def _quota(self, split: Split) -> int | None:
        return None if self._steps is None else self._part_of(self._steps, split)

    def _part_of(self, steps: int, split: Split) -> int:
        """The split's part of an epoch's `steps`. A loader worker that has no rows of the shard has no part in them."""
        index, workers = split.worker
        if (length := self._source.length()) is not None:
            workers = max(min(workers, len(replace(split, worker=(0, 1)).positions(length))), 1)
        return len(range(index, steps, workers)) if index < workers else 0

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

    def _read_after(self, how: Reading, cursor: Any) -> Pairs:
        """Its rows as another dataset's source. A share of them is a shard of its own source, where that can be."""
        own, length = self._split, self._source.length()
        if how.share[1] > 1:
            if own != Split() or self._steps or (length is not None and length < how.share[1]):
                yield from shared(partial(self._read_after, how._replace(share=(0, 1))), how.share, cursor)
                return
            own = Split(how.share)
        if cursor is not None:
            self._move_to(Position.from_cursor(cursor))
        at = self._next_position()
        with closing(self._rows(own)) as rows:
            for row in rows:
                yield row, at.cursor()

    def _rows(self, own: Split | None = None) -> Generator[Any, None, None]:
        """A pass takes its epoch only when asked for a row, since libraries call `iter` just to see if they can."""
        at, is_whole, own = self._next_position(), own is None, own or self._split
        self._is_begun, self._reported = True, PassReport()
        if self._copies:
            self._copies.go_to(at.epoch + 1)
        self._source.probe.expire()
        if not at.is_finished:
            self._seek(at, own)
        with closing(self._laps_after(at, own, self._quota(own), self._reported.add)) as laps:
            for rows in laps:
                yield from rows
        if is_whole and not at.rows:
            self._source.refuse_empty_share(at.epoch, own)

    def _laps_after(
        self, at: Position, own: Split, quota: int | None, note: Callable[[Stream], None]
    ) -> Generator[Iterator[Any], None, None]:
        while not at.is_finished:
            if at.borrowed and at.epoch and self._goes_on(at):
                # The worker that lent its rows does not know it, and would go on with the very same ones.
                raise ValueError(
                    f"DataLoader worker {own.worker[0]} has no output row of its own, so with steps_per_epoch it would "
                    "repeat another's in each epoch after the first. Use num_workers=0, and give the steps workers=."
                )
            yield from self._laps.after(at, own.before(at.borrowed), quota, note)
            if quota is None or at.rows == quota:
                at.is_finished = True
            else:
                self._borrow(at, own, note)

    def _seek(self, at: Position, own: Split) -> None:
        """Make `at` a position of this split that is up to date."""
        found = replace(self._own(at, own))
        self._catch_up(found, own)
        at.lap, at.mark, at.skip, at.borrowed = found.lap, found.mark, found.skip, found.borrowed
        at.dealt, at.bookmark, at.origin, at.behind, at.split = found.dealt, found.bookmark, found.origin, None, own

    def _catch_up(self, at: Position, split: Split) -> None:
        """Move the lap and the mark of a position that is behind. Rows are made only if they cannot be counted."""
        if not at.behind:
            return
        (epoch, rows), quota = at.behind, self._quota(split)
        owed, at.rows = max((at.epoch - epoch) * (quota or 0) + at.rows - rows, 0), 0
        if not self._laps.jump(at, split.before(at.borrowed), owed, refills=quota is not None):
            with closing(self._laps_after(at, split, quota and owed, lambda lap: None)) as laps:
                consume(islice(flatten(laps), owed))

    def _borrow(self, at: Position, own: Split, note: Callable[[Stream], None]) -> None:
        """A loader worker without rows turns to the worker before it, and goes on where that one will stop."""
        if at.borrowed + 1 >= own.worker[1]:
            raise ValueError(f"steps_per_epoch cannot be reached: a pass over shard {own.shard} gave no row.")
        borrowed, ahead = at.borrowed + 1, Position(at.epoch, revision=at.revision)
        taken = sum(self._quota(own.before(back)) or 0 for back in range(1, borrowed + 1))
        with closing(self._laps.after(ahead, own.before(borrowed), taken, note)) as laps:
            consume(flatten(laps))
        at.borrowed, at.lap, at.mark, at.skip = borrowed, ahead.lap, ahead.mark, ahead.skip
        at.bookmark = ahead.bookmark


def _described(split: Split) -> str:
    workers = f" in {split.worker[1]} DataLoader workers" if split.worker[1] > 1 else ""
    uneven = f" with uneven={split.uneven!r}" if split.uneven else ""
    return f"shard {list(split.shard)}{workers}{uneven}"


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
