"""Cuts a pipeline into segments that can run block by block, and refuses the steps that cannot.

A window with `key=` across the run ends one segment, which hands its rows to Ray's grouping. The windows are
then the input rows of the next. Most pipelines are one segment.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from flowline.engine.runtime.failure_log import numbers_of
from flowline.errors import SchemaError
from flowline.markers import STREAM
from flowline.model.schema import Columns
from flowline.model.step import FunctionStep, Options, Step, calling, with_inner_steps
from flowline.model.verbs import ConcatStep, GatheringStep, InputStep, MapStep, OutputStep
from flowline.plan.columns import Node, Numbering
from flowline.plan.lower import Recipe, lower_all
from flowline.running.runner import Runner

_ON_THE_DRIVER = 'run it on the driver, with executor="ray" on the costly steps'
_WHAT_TO_DO = {
    "shuffle": "Call random_shuffle() on the dataset instead",
    "window": "For batches, use map(..., batch_size=), or iter_batches() on the result. Otherwise add key= or per=",
    "time_window": "Add key= or per=, or map each stamp to its window's number and gather with window_all(key=)",
    "window_all": "Add key= or per=, use the dataset's aggregate()",
    "reduce": "Add key= or per=, use the dataset's aggregate()",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class _StandIn(MapStep):
    """It does a part of another step's work, and goes by that step's name in errors."""

    shown: str

    def __str__(self) -> str:
        return self.shown


class _WindowCall(_StandIn):
    """Calls a window's function with the lists that another segment has gathered."""

    takes_rows = False


class Leaving(list[tuple[Any, ...]]):
    """This is the function of a segment's exit. It collects the rows, each with its identity last."""

    def __call__(self, *row: Any) -> None:
        self.append(row)


def _input(names: Sequence[str]) -> Step:
    return InputStep(name="", site="", outputs=Columns(names))


def _output(names: Sequence[str]) -> Step:
    return OutputStep(name="", site="", inputs=Columns(names))


def gathered_columns(window: GatheringStep) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*window.inputs, *window.grouping_columns]))


@dataclass
class Segment:
    """A segment is the steps that run on one kind of row, block by block."""

    recipe: Recipe
    #: The steps that draw random numbers, each in the place that it has in the whole pipeline.
    random_steps: list[Step]
    #: Each step's number in the whole pipeline, by which its skipped rows are reported.
    numbers: dict[Step, int]
    #: The step that is called with each row that leaves the segment, unless they leave as a pipeline's do.
    exit: FunctionStep | None = None
    #: If they leave for a window: its key column, and any stamp column.
    needed: tuple[str, ...] = ()
    #: For a segment whose input rows are windows: the one that makes them.
    cutter: Segment | None = None

    def runner(self) -> Runner:
        return _SegmentRunner(lower_all(self.recipe), self.random_steps)


class _SegmentRunner(Runner):
    def __init__(self, output: Node, random_steps: list[Step]) -> None:
        self._numbered = random_steps
        super().__init__(output)

    def numbering(self, has_marks: bool) -> Numbering:
        return Numbering(self._numbered)


def segments_of(runner: Runner) -> list[Segment]:
    nodes = runner.output.ancestry()
    windows = _windows_across_the_run(nodes)
    numbers = numbers_of(node.step for node in nodes)
    return [
        _segment(nodes, first, last, runner.random_steps, numbers)
        for first, last in zip([nodes[0], *windows], [*windows, nodes[-1]], strict=True)
    ]


def _origin(level: Any) -> Step | None:
    """The input, or the window across the run, from whose rows those of a level descend."""
    return next(iter(level[0])).step if level else None


def _windows_across_the_run(nodes: list[Node]) -> list[Node]:
    for step in calling(with_inner_steps(node.step for node in nodes)):
        if step.options.rate:
            raise SchemaError(
                f"{step} has rate=, which counts the calls of the whole run, and apply runs each block by itself. "
                'Use stream, with executor="ray" on the step.'
            )
    windows = [node for node in nodes[1:-1] if node.level == () or _origin(node.level) is node.step]
    for window in (node.step for node in windows):
        if not (isinstance(window, GatheringStep) and window.key):
            raise SchemaError(
                f"{window} needs the whole stream, and apply runs each block by itself. "
                f"{_WHAT_TO_DO[window.verb]}, or {_ON_THE_DRIVER}."
            )
    # Each must read the rows of the one before it, and the output those of the last.
    sources = [_origin(next(iter(node.level[0])).source) for node in windows if node.level]
    for source, before in zip([*sources, _origin(nodes[-1].level)], [nodes[0], *windows], strict=True):
        if source not in (before.step, None):
            raise SchemaError(
                f"{before.step} groups the whole stream by key, but the output does not come from its rows. "
                "A dataset has one kind of row, so make that branch a pipeline of its own, and apply it too."
            )
    return windows


def _segment(nodes: list[Node], first: Node, last: Node, random: list[Step], numbers: dict[Step, int]) -> Segment:
    """The steps on the rows of `first`, which leave through `last`."""
    is_whole = first is nodes[0] and last is nodes[-1]
    recipe: Recipe = [(first.step, [])]
    segment = Segment(recipe, [], {})
    own: dict[Step, Step] = {first.step: first.step}
    if isinstance(first.step, GatheringStep):
        segment.cutter = _cutter(first.step, numbers[first.step])
        recipe[:] = _calling_on_windows(first.step)
        own = {first.step: recipe[-1][0]}
    places = {first: len(recipe) - 1}
    for node in nodes:
        step, parents = node.step, [places[parent] for parent in node.parents if parent in places]
        if not parents:
            continue
        if node is last and not is_whole and step.inputs:
            step = segment.exit = _exit(step)
            segment.needed = node.step.grouping_columns[::-1] if isinstance(node.step, GatheringStep) else ()
        elif isinstance(step, ConcatStep) or node is nodes[-1] or _origin(node.level) is first.step:
            own[step] = step
        else:
            places[node] = parents[0]  # It belongs to another segment.
            continue
        places[node] = len(recipe)
        recipe.append((step, parents))
    if not is_whole:
        end = recipe.pop()[1] if isinstance(recipe[-1][0], OutputStep) else [len(recipe) - 1]
        recipe.append((_output(()), end))
    segment.random_steps = [*(own.get(step) or _output(()) for step in random), *filter(None, [segment.exit])]
    kept = with_inner_steps(step for step in own if not isinstance(step, OutputStep))
    segment.numbers = {own.get(step, step): numbers[step] for step in kept}
    return segment


def _exit(step: Step) -> FunctionStep:
    """A plain call in `step`'s place. It counts as random, which gives it its row's identity as a last argument."""
    is_window = isinstance(step, GatheringStep)
    names = gathered_columns(step) if isinstance(step, GatheringStep) else step.inputs
    checks = {names.index(declared.column): declared for declared in step.inputs.checks.values()}
    return _StandIn(
        name=step.name,
        site=step.site,
        shown=str(step),
        inputs=Columns(names, checks=checks),
        on_empty=step.on_empty if is_window else "pass",
        func=Leaving(),
        is_random=True,
    )


def _calling_on_windows(window: GatheringStep) -> Recipe:
    lists = [f"{name}[{' ' * window.inputs[:at].count(name)}]" for at, name in enumerate(window.inputs)]
    shared = {field.name: getattr(window, field.name) for field in fields(FunctionStep)}
    shared.update(inputs=Columns(lists), on_empty="raise")
    call = _WindowCall(**shared, shown=str(window))
    return [(_input([*lists, *window.added_columns]), []), (call, [0])]


def _cutter(window: GatheringStep, number: int) -> Segment:
    """Its rows are a window's lists with its identity, its key, and any start."""
    plain: dict[str, Any] = {"options": Options(), "operator": None, "is_async": False, "on_empty": "raise"}
    plain |= {"inner_steps": (), "needs_outer_run": False, "inputs": Columns(window.inputs)}
    cut = replace(window, per=STREAM, func=_as_tuple, outputs=Columns(["[]"]), is_random=True, **plain)
    rows = _input([*gathered_columns(window), "#"])
    return Segment([(rows, []), (cut, [0]), (_output(["[]", *window.added_columns]), [1])], [cut], {cut: number})


def _as_tuple(*values: Any) -> tuple[Any, ...]:
    return values
