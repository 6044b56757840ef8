"""Cuts a pipeline into segments that can run block by block, and refuses the steps that cannot.

A window with `key=` across the run ends one segment, which hands its rows to Ray's grouping. The windows are
then the input rows of the next. Most pipelines are one segment.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from flowline.engine.workers.skips import numbers_of, with_inner_steps
from flowline.errors import SchemaError
from flowline.markers import STREAM
from flowline.model.step import Options, Step, Windowing
from flowline.plan.columns import Family, Node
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


@dataclass(eq=False, kw_only=True)
class _StandIn(Step):
    """It does a part of another step's work, and goes by that step's name in errors."""

    shown: str = ""
    gets_lists: bool = False

    def __str__(self) -> str:
        return self.shown

    @property
    def checks_args(self) -> bool:
        return not self.gets_lists and super().checks_args


def _stand_in(step: Step, **changes: Any) -> Step:
    return _StandIn(**{option.name: getattr(step, option.name) for option in fields(Step)} | changes, shown=str(step))


def _reader(step: Step, **changes: Any) -> Step:
    """A plain call in `step`'s place. It counts as random, which gives it its row's identity as a last argument."""
    bare = Step(verb=step.verb, name=step.name, site=step.site, inputs=step.inputs, is_random=True)
    return _stand_in(bare, **{"input_types": (Any,) * len(changes.get("inputs", step.inputs)), **changes})


def _ends(verb: str, names: Sequence[str]) -> Step:
    types = (Any,) * len(names)
    if verb == "input":
        return Step(verb=verb, name="", site="", outputs=tuple(names), output_types=types)
    return Step(verb=verb, name="", site="", inputs=tuple(names), input_types=types)


def gathered_columns(window: Step) -> tuple[str, ...]:
    how = window.windowing
    return tuple(dict.fromkeys([*window.inputs, *filter(None, (how.stamp, how.key))]))


@dataclass
class Segment:
    recipe: Recipe
    #: The steps that draw random numbers, each in the place that it has in the whole pipeline.
    random_steps: list[Step]
    #: Each step's number in the whole pipeline, by which its skipped rows are reported.
    numbers: dict[Step, int]
    #: The step that is called with each row that leaves the segment, unless they leave as a pipeline's do.
    exit: Step | None = None
    #: If they leave for a window: its key column, and any stamp column.
    needed: tuple[str, ...] = ()
    #: For a segment whose input rows are windows: the one that makes them.
    cutter: Segment | None = None

    def runner(self, take: Callable[..., object] | None = None) -> Runner:
        if self.exit and take:
            self.exit.func = take
        return _SegmentRunner(lower_all(self.recipe), self.random_steps)


class _SegmentRunner(Runner):
    def __init__(self, output: Node, random_steps: list[Step]) -> None:
        self._numbered = random_steps
        super().__init__(output)

    def family(self, has_marks: bool) -> Family:
        return Family(self._numbered)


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
    for step in with_inner_steps(node.step for node in nodes):
        if step.options.rate:
            raise SchemaError(
                f"{step} has rate=, which counts the calls of the whole run, and apply runs each block by itself. "
                'Use stream, with executor="ray" on the step.'
            )
    windows = [node for node in nodes[1:-1] if node.level == () or _origin(node.level) is node.step]
    for step in (node.step for node in windows):
        if step.windowing.key is None:
            raise SchemaError(
                f"{step} needs the whole stream, and apply runs each block by itself. "
                f"{_WHAT_TO_DO[step.verb]}, or {_ON_THE_DRIVER}."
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
    own = {first.step: first.step}
    if first is not nodes[0]:
        segment.cutter = _cutter(first.step, numbers[first.step])
        recipe[:] = _calling_on_windows(first.step)
        own = {first.step: recipe[-1][0]}
    places = {first: len(recipe) - 1}
    for node in nodes:
        step, parents = node.step, [places[parent] for parent in node.parents if parent in places]
        if not parents:
            continue
        if node is last and not is_whole and step.inputs:
            inputs, on_empty = (step.inputs, "pass") if node is nodes[-1] else (gathered_columns(step), step.on_empty)
            step = segment.exit = _reader(step, verb="map", inputs=inputs, on_empty=on_empty)
            step.input_checks, how = node.step.input_checks, node.step.windowing
            segment.needed = tuple(filter(None, (how.key, how.stamp)))
        elif step.verb == "concat" or node is nodes[-1] or _origin(node.level) is first.step:
            own[step] = step
        else:
            places[node] = parents[0]  # It belongs to another segment.
            continue
        places[node] = len(recipe)
        recipe.append((step, parents))
    if not is_whole:
        end = recipe.pop()[1] if recipe[-1][0].verb == "output" else [len(recipe) - 1]
        recipe.append((_ends("output", ()), end))
    elsewhere = Step(verb="map", name="", site="")
    segment.random_steps = [*(own.get(step) or replace(elsewhere) for step in random), *filter(None, [segment.exit])]
    kept = with_inner_steps(step for step in own if step.verb != "output")
    segment.numbers = {own.get(step, step): numbers[step] for step in kept}
    return segment


def _window_columns(window: Step) -> tuple[str, ...]:
    how = window.windowing
    return (*(f"{name}[]" for name in window.inputs), *filter(None, (how.key, how.start)))


def _calling_on_windows(window: Step) -> Recipe:
    names, count = _window_columns(window), len(window.inputs)
    lists = {"inputs": names[:count], "input_types": (Any,) * count, "input_checks": {}, "gets_lists": True}
    call = _stand_in(window, verb="map", windowing=Windowing(), on_empty="raise", **lists)
    return [(_ends("input", names), []), (call, [0])]


def _cutter(window: Step, number: int) -> Segment:
    """Its rows are a window's lists with its identity, its key, and any start."""
    how = replace(window.windowing, per=STREAM)
    cut = _reader(window, func=_as_tuple, outputs=("[]",), output_types=(Any,), windowing=how, options=Options())
    output = _ends("output", ("[]", *filter(None, (how.key, how.start))))
    recipe: Recipe = [(_ends("input", (*gathered_columns(window), "#")), []), (cut, [0]), (output, [1])]
    return Segment(recipe, [cut], {cut: number})


def _as_tuple(*values: Any) -> tuple[Any, ...]:
    return values
