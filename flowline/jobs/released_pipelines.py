"""Builds a pipeline that the first release pickled again, verb by verb, since its steps had other fields.

`flowline.moved` leads the names in such a pickle here.
"""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace
from typing import Any

from flowline.api.chain import pipe
from flowline.api.pipeline import Pipeline


class _Fields(SimpleNamespace):
    """Takes the place of a class, of which only the fields are needed."""


def _wrapper(*arguments: Any) -> None:
    """Takes the place of what was put around a step's function, which the verb now adds for itself."""


Step = Options = Windowing = Declared = InnerPipeline = _Fields
listed = with_iterators = with_rng = with_rngs = _wrapper
_WRAPPERS = ("_wrapper", "with_rng", "with_rngs")
_DEFAULTS = {"executor": "thread", "resources": (), "ordered": True, "retries": 0, "backoff": 0.1, "on_error": "raise"}


def _from_recipe(recipe: list[tuple[_Fields, list[int]]]) -> Any:
    """Each step comes with the positions of those that it follows. The last is the output."""
    chains: list[Any] = []
    for step, parents in recipe:
        chains.append(_replayed(step, *(chains[at] for at in parents)))
    return chains[-1]._runner


def _replayed(step: _Fields, chain: Any = None, *branches: Any) -> Any:
    inputs, outputs = _schema(step.inputs, step.input_checks), _schema(step.outputs, step.output_checks)
    how, name = step.windowing, step.name or None
    match step.verb:
        case "input":
            return pipe.input(outputs)
        case "output":
            return chain.output(inputs)
        case "concat":
            return chain.concat(*branches, name=name)
        case "shuffle":
            return chain.shuffle(inputs, outputs, step.buffer_size, name=name, on_empty=step.on_empty)
    func, options = _function(step.func), _options(step) | {"name": name}
    grouping = {"per": how.per, "key": how.key}
    match step.verb:
        case "filter":
            return chain.filter(step.kept, step.kept_as, inputs, func, **options)
        case "window":
            return chain.window(inputs, outputs, how.size, how.step, func, partial=how.partial, **grouping, **options)
        case "time_window":
            late = {"lateness": how.lateness, "on_late": "skip" if how.skip_late else "raise"}
            options |= grouping | late | {"unit": how.unit, "start": how.start}
            return chain.time_window(inputs, outputs, how.stamp, how.size, how.step, func, **options)
        case "window_all" | "reduce":
            options |= grouping
    return getattr(chain, step.verb)(inputs, outputs, func, **options)


def _schema(names: tuple[str, ...], checks: dict[int, _Fields]) -> dict[str, Any]:
    return {name: checks[at].kind if at in checks else Any for at, name in enumerate(names)}


def _function(func: Any) -> Any:
    while isinstance(func, partial) and getattr(func.func, "__name__", "") in _WRAPPERS:
        (func,) = func.args
    return Pipeline(func._runner) if isinstance(func, _Fields) else func


def _options(step: _Fields) -> dict[str, Any]:
    options = {name: value for name, value in vars(step.options).items() if value != _DEFAULTS.get(name)}
    if "resources" in options:
        options["resources"] = dict(options["resources"])
    return options | {"on_empty": step.on_empty, "random": step.is_random}
