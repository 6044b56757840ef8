"""A dataset's position, and the form in which it is saved."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from hashlib import blake2b
from operator import attrgetter
from typing import Any

from flowline.model.verbs import ShuffleStep, TimeWindowStep
from flowline.plan.lower import Recipe
from flowline.plan.resuming import ResumePoint, split_mark
from flowline.training.bookmarks import Bookmark
from flowline.training.order import Split

#: A position also depends on `order`, `randomness.hashes`, `shuffling`, `mixing`, `turns` and `cursors` giving the
#: same order.
VERSION = 2
#: What version 2 added, with the values that describe a state of version 1.
_SINCE_VERSION_1 = {"borrowed": 0, "dealt": 0, "behind": None, "revision": 0, "probe": None, "bookmark": None}
#: The fields of the verbs' records that go into `shape_of`, each with what stands for it where a verb lacks it.
_SHAPE_FIELDS: dict[str, object] = {
    "kept": (), "kept_as": (), "per": None, "key": None, "size": None, "step": None, "partial": True, "stamp": None,
    "unit": None, "lateness": 0, "skips_late": False,
}  # fmt: skip
#: One rank's state, or those of all ranks.
States = Mapping[str, Any] | Sequence[Mapping[str, Any]]
_MARK_LENGTHS: dict[type, int] = {ShuffleStep: 3, TimeWindowStep: 2}
_TUPLE_LENGTHS = {"shard": 2, "worker": 2, "behind": 2, "origin": 4}


@dataclass(slots=True)
class Position:
    """Where a pass stands after the last row that it gave."""

    epoch: int
    rows: int = 0  # Given in this epoch.
    lap: int = 0  # How often `steps_per_epoch` has started the shard again.
    mark: Any = None  # Where a run starts that makes the last row again. None is the start of the lap.
    skip: int = 0  # The rows of that run up to and including the last one.
    is_finished: bool = False
    borrowed: int = 0  # For a loader worker without rows: how many workers back is the one whose part it reads.
    dealt: int = 0  # As `Split.dealt`.
    #: The earlier epoch and count of rows at which `lap`, `mark` and `skip` stand. A pass goes forward from there.
    #: A negative count is so many rows before that epoch.
    behind: tuple[int, int] | None = None
    #: In an epoch of revision 0, all shards share a shuffle's draws, and `steps_per_epoch` starts at the first row.
    revision: int = 1
    bookmark: Bookmark | None = None
    #: Where laps span epochs: the `epoch`, `rows`, `lap` and `dealt` at which this number of ranks began to read.
    origin: tuple[int, int, int, int] = (0, 0, 0, 0)
    split: Split | None = None  # Whose position it is. A state has this among its settings.
    #: While a lap is under way, `rows`, `mark`, `skip` and `bookmark` are right only after `update`, which calls this.
    follower: Callable[[], None] | None = None

    def update(self) -> None:
        if follower := self.follower:
            follower()

    def stored(self) -> dict[str, Any]:
        self.update()
        return dict(zip(_STORED, _stored_values(self), strict=True))

    def cursor(self) -> tuple[Any, ...]:
        """The position as the cursor of a dataset that is another's source."""
        self.update()
        return _stored_values(self)

    @classmethod
    def from_cursor(cls, cursor: Sequence[Any]) -> Position:
        position = cls(*cursor)
        position.bookmark = position.bookmark and Bookmark(*position.bookmark)
        return position

    def rewound(self) -> Position:
        """The same place, to be found by going forward from `origin`, as any of these ranks can."""
        epoch, rows, lap, dealt = self.origin
        return replace(self, lap=lap, mark=None, skip=0, borrowed=0, dealt=dealt, behind=(epoch, rows), follower=None)

    def counted_back(self, place: tuple[int, int] | None, quota: int) -> tuple[int, int]:
        """An earlier epoch and count of rows, as a count from the start of this epoch. Each had `quota` rows."""
        epoch, rows = place or (self.epoch, 0)
        return self.epoch, rows - (self.epoch - epoch) * quota

    def __reduce__(self) -> tuple[Any, ...]:
        return Position, (*self.stored().values(), self.split)

    @property
    def is_within(self) -> bool:
        return bool(self.rows or self.is_finished)


_STORED = [field.name for field in fields(Position)[:-2]]
_stored_values = attrgetter(*_STORED)


def shape_of(recipe: Recipe) -> str:
    """A digest of what decides which rows come out where. A function's code is left out, so that a fix can resume."""
    steps: list[Sequence[object]] = []
    for step, parents in recipe:
        kept, kept_as, *grouping = (getattr(step, name, default) for name, default in _SHAPE_FIELDS.items())
        buffer_size = 0
        if isinstance(step, ShuffleStep):
            buffer_size, grouping[2] = step.size, None
        columns = (step.inputs, step.outputs, kept, kept_as)
        steps.append((step.verb, step.name, parents, *columns, step.on_empty, buffer_size, [*map(str, grouping)]))
    return blake2b(json.dumps(steps).encode(), digest_size=8).hexdigest()


def saved(settings: Mapping[str, Any], position: Position) -> dict[str, Any]:
    """In JSON's own types, so that a state equals itself after a trip through a file."""
    state = {"version": VERSION, **settings, **position.stored()}
    if bookmark := state["bookmark"]:  # Only its reader knows what a cursor may hold, so a checksum guards it.
        state["bookmark"] = [*bookmark, _checksum(bookmark)]
    return json.loads(json.dumps(state))  # type: ignore[no-any-return]


def _checksum(bookmark: Sequence[Any]) -> int:
    return zlib.crc32(json.dumps(bookmark, default=repr).encode())


def _restored_bookmark(stored: Any, is_same_source: bool) -> Bookmark | None:
    if stored is None:
        return None
    if not (isinstance(stored, list | tuple) and stored and stored[-1] == _checksum(stored[:-1])):
        raise ValueError(f"This state is damaged: its bookmark is {stored!r}.")
    bookmark = Bookmark(*_as_tuples(stored[:-1]))
    # The same rows in another form, such as other files, have other cursors.
    return bookmark if is_same_source else bookmark._replace(row=0, cursor=None)


def state_of(states: Any, shard: tuple[int, int]) -> Any:
    """From a list of all ranks' states, that of `shard`, or else the first. Anything else is taken for one state."""
    if not (isinstance(states, list | tuple) and states and all(isinstance(state, Mapping) for state in states)):
        return states
    return next((state for state in states if _as_tuples(state.get("shard")) == shard), states[0])


def restored(state: Any, settings: Mapping[str, Any], points: Sequence[ResumePoint] | None) -> Position:
    """The position in `state`, if it was saved by a dataset with these `settings`, on any shard."""
    if not isinstance(state, Mapping) or not isinstance(state.get("version"), int):
        raise ValueError("This is not a state from a flowline dataset's state_dict().")
    if state["version"] not in (1, VERSION):
        raise ValueError(f"This state has format version {state['version']}, and this flowline reads up to {VERSION}.")
    state = {**(_SINCE_VERSION_1 if state["version"] == 1 else {"probe": None}), "origin": (0, 0, 0, 0), **state}
    expected = saved(settings, Position(0))
    if missing := expected.keys() - state.keys():
        raise ValueError(f"This state is damaged: it lacks {', '.join(sorted(missing))}.")
    counts = {name: state[name] for name in ("epoch", "rows", "lap", "skip", "borrowed", "dealt", "revision")}
    tuples = {name: _as_tuples(state[name]) for name in _TUPLE_LENGTHS}
    if not _are_counts(counts.values()):
        raise ValueError(f"This state is damaged: it holds {counts}.")
    for name, values in tuples.items():
        if not _is_tuple_of(name, values):
            raise ValueError(f"This state is damaged: its {name} is {state[name]!r}.")
    position = Position(
        **counts,
        mark=_as_tuples(state["mark"]),
        is_finished=bool(state["is_finished"]),
        behind=tuples["behind"],
        origin=tuples["origin"],
        bookmark=_restored_bookmark(state["bookmark"], state["probe"] == expected["probe"]),
        split=Split(tuples["shard"], state["uneven"], tuples["worker"]),
    )
    if state["pipeline"] != expected["pipeline"]:
        raise ValueError(
            "This state is from a different pipeline: the steps differ in their verbs, names, columns or sizes."
        )
    if not _is_mark(position.mark, points):
        raise ValueError(f"This state is damaged: {state['mark']!r} is no position in this pipeline.")
    within = ("uneven", "worker", "steps_per_epoch") if position.is_within else ()
    is_reweighted = earlier_weights(state, expected) is not None
    for name in ("seed", "shuffle", *(() if is_reweighted else ("source_length", "mix")), *within):
        if _as_tuples(state[name]) != _as_tuples(expected[name]):
            what = name.replace("_", " ") if name == "source_length" else name
            raise ValueError(f"This state was saved with {what} {state[name]}, and this dataset has {expected[name]}.")
    if None not in (state["probe"], expected["probe"]) and state["probe"] != expected["probe"]:
        raise ValueError(
            "The source's rows, or their order, have changed since this state was saved, so rows would be lost or "
            'repeated. If they are the same rows in another form, such as files that have moved, delete state["probe"].'
        )
    return position


def at_next_epoch(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """Where laps span epochs, the state of a run that leaves the epoch of `state` there."""
    if not (state.get("revision") and state.get("rows") and state.get("steps_per_epoch")):
        return state
    behind = state["behind"] or (state["epoch"], state["rows"])
    return {**state, "epoch": state["epoch"] + 1, "rows": 0, "is_finished": False, "behind": behind}


def earlier_weights(state: Mapping[str, Any], settings: Mapping[str, Any]) -> tuple[float, ...] | None:
    """The weights in `state`, if it is of a mix that differs in nothing else."""
    then, now = _as_tuples(state["mix"]), _as_tuples(settings["mix"])
    if isinstance(then, tuple) and now and then != now and then[1:] == now[1:]:
        weights = then[0] if isinstance(then[0], tuple) else ()
        if len(weights) == len(now[0]) and all(type(weight) is float and weight > 0 for weight in weights):
            return weights
    return None


def _are_counts(values: Iterable[Any]) -> bool:
    return all(type(value) is int and value >= 0 for value in values)


def _is_tuple_of(name: str, values: Any) -> bool:
    if not (isinstance(values, tuple) and len(values) == _TUPLE_LENGTHS[name]):
        return name == "behind" and values is None
    if name in ("behind", "origin"):  # Their count of rows may be negative.
        return type(values[1]) is int and _are_counts((values[0], *values[2:]))
    return _are_counts(values)


def _is_mark(mark: Any, points: Sequence[ResumePoint] | None) -> bool:
    if mark is None or points is None:
        return mark is None
    try:
        first, marks, skips = split_mark(points, mark)
        numbers = [first, *skips.values(), *(number for part in marks.values() for number in part[1:])]
        lengths = (len(part) == _MARK_LENGTHS.get(type(step), 1) for step, part in marks.items())
        return all(lengths) and all(type(number) is int for number in numbers)
    except (TypeError, ValueError, LookupError):
        return False


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value
