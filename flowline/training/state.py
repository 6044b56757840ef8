"""A dataset's position, and the form in which it is saved."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from hashlib import blake2b
from typing import Any

from flowline.model.verbs import ShuffleStep, TimeWindowStep
from flowline.plan.lower import Recipe
from flowline.plan.resuming import ResumePoint, split_mark

#: A position also depends on `order`, `randomness.hashes`, `shuffling`, `mixing` and `turns` giving the same order.
VERSION = 1
#: The fields of the verbs' records that go into `shape_of`, each with what stands for it where a verb lacks it.
_SHAPE_FIELDS: dict[str, object] = {
    "kept": (), "kept_as": (), "per": None, "key": None, "size": None, "step": None, "partial": True, "stamp": None,
    "unit": None, "lateness": 0, "skips_late": False,
}  # fmt: skip
_MARK_LENGTHS: dict[type, int] = {ShuffleStep: 3, TimeWindowStep: 2}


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
    #: While a lap is under way, `rows`, `mark` and `skip` are right only after `update`, which calls this.
    follower: Callable[[], None] | None = None

    def update(self) -> None:
        if follower := self.follower:
            follower()

    def stored(self) -> dict[str, Any]:
        self.update()
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "follower"}

    def __reduce__(self) -> tuple[Any, ...]:
        return Position, tuple(self.stored().values())

    @property
    def is_within(self) -> bool:
        return bool(self.rows or self.is_finished)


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
    return json.loads(json.dumps({"version": VERSION, **settings, **position.stored()}))  # type: ignore[no-any-return]


def restored(state: Any, settings: Mapping[str, Any], points: Sequence[ResumePoint] | None) -> Position:
    """The position in `state`, if it was saved by a dataset with these `settings`."""
    if not isinstance(state, Mapping) or not isinstance(state.get("version"), int):
        raise ValueError("This is not a state from a flowline dataset's state_dict().")
    if state["version"] != VERSION:
        raise ValueError(f"This state has format version {state['version']}, and this flowline reads {VERSION}.")
    state = {"borrowed": 0, **state}  # Not every state of this version has it.
    expected = saved(settings, Position(0))
    if missing := expected.keys() - state.keys():
        raise ValueError(f"This state is damaged: it lacks {', '.join(sorted(missing))}.")
    counts = {name: state[name] for name in ("epoch", "rows", "lap", "skip", "borrowed")}
    if not all(type(count) is int and count >= 0 for count in counts.values()):
        raise ValueError(f"This state is damaged: it holds {counts}.")
    position = Position(**counts, mark=_as_tuples(state["mark"]), is_finished=bool(state["is_finished"]))
    if state["pipeline"] != expected["pipeline"]:
        raise ValueError(
            "This state is from a different pipeline: the steps differ in their verbs, names, columns or sizes."
        )
    if not _is_mark(position.mark, points):
        raise ValueError(f"This state is damaged: {state['mark']!r} is no position in this pipeline.")
    # Between epochs, the rows may be dealt out anew, as to another number of ranks.
    for name in settings if position.is_within else ("seed", "shuffle", "source_length", "mix"):
        if _as_tuples(state[name]) != _as_tuples(expected[name]):
            what = name.replace("_", " ") if name == "source_length" else name
            raise ValueError(f"This state was saved with {what} {state[name]}, and this dataset has {expected[name]}.")
    return position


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
