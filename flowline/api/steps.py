"""Makes a `Step` from a verb's arguments, and checks all that can be checked without the chain."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from flowline.api.inner_pipeline import InnerPipeline
from flowline.api.pipeline import Pipeline
from flowline.errors import SchemaError
from flowline.markers import STREAM
from flowline.model import callables
from flowline.model.column_types import alternatives, clashes, is_type, type_name
from flowline.model.operator import Operator
from flowline.model.options import one_of, parse_options
from flowline.model.schema import Schema, parse, refuse_repeats
from flowline.model.step import Declared, Step, Windowing
from flowline.plan.lower import is_pulled

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def new_step(verb: str, name: str | None, func: object = None) -> Step:
    """A step that knows the user's line that built it."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    site = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    step = Step(verb=verb, name="", site=site)
    if not isinstance(name, str | None):
        raise SchemaError(f"{step} needs name to be text, not {name!r}.")
    step.name = name or (callables.default_name(func) if callable(func) else "")
    return step


def read_inputs(step: Step, schema: Mapping[str, Any]) -> None:
    step.inputs, step.input_types = tuple(schema), tuple(schema.values())
    step.input_checks = _checks(step, schema)


def read_outputs(step: Step, schema: Mapping[str, Any]) -> None:
    step.outputs, step.output_types = tuple(schema), tuple(schema.values())
    step.output_checks = _checks(step, schema)


def complete(
    step: Step,
    input_schema: Schema,
    output_schema: Schema,
    func: Callable[..., Any],
    options: Mapping[str, Any],
    windowing: Windowing | None = None,
) -> Step:
    """Fill in a step that calls `func`."""
    inputs, outputs = parse(input_schema, str(step)), parse(output_schema, str(step))
    if step.name == "<lambda>":
        step.name = ", ".join(outputs or inputs) or "lambda"
    who = str(step)
    if not callable(func):
        unfinished = " A chain becomes a pipeline with .output(...)." * hasattr(func, "flat_map")
        raise SchemaError(f"{who} needs a function, not {func!r}.{unfinished}")
    if isinstance(func, type) and issubclass(func, Operator):
        raise SchemaError(f"{who} got the class {func.__name__}. Pass an instance: {func.__name__}().")
    if isinstance(func, Pipeline):
        func = InnerPipeline(func, step, len(inputs), len(outputs))
    step.operator = operator = _operator(func)
    given = {keyword: value for keyword, value in options.items() if keyword not in ("name", "on_empty", "random")}
    step.options = parse_options(
        given, step.verb, who, bool(operator and operator.thread_safe and step.verb != "reduce")
    )
    step.on_empty = one_of(options.get("on_empty", "raise"), "on_empty", ("raise", "skip", "pass"), who)
    step.may_return_empty = step.on_empty == "pass" or isinstance(func, InnerPipeline) or callables.mentions_empty(func)
    asks_for_rng = isinstance(func, Operator) and bool(getattr(func, "random", False))
    step.is_random = one_of(options.get("random", asks_for_rng), "random", (True, False), who)
    step.is_async = callables.is_async(func)
    if not inputs and (step.verb not in ("map", "flat_map") or step.options.batch_size):
        raise SchemaError(f"{who} needs at least one column to give to its function.")
    if windowing:
        _read_windowing(step, windowing, outputs)
    if isinstance(func, Operator):
        inputs = _with_declared(inputs, func.input_types, "input", who)
        if step.verb != "filter":
            outputs = _with_declared(outputs, func.output_types, "output", who)
    read_inputs(step, inputs)
    read_outputs(step, outputs)
    if step.is_random:
        _need_rng(func, who)
    _read_annotations(step, func)

    if step.verb != "flat_map" and inspect.isgeneratorfunction(callables.body(func)):
        func = partial(callables.listed, func)
    if step.verb == "reduce" and not is_pulled(step):
        func = partial(callables.with_iterators, func)
    if step.is_random:
        from flowline.engine.randomness import with_rng, with_rngs

        func = partial(with_rngs if step.options.batch_size else with_rng, func)
    step.func = func
    return step


def _need_rng(func: Callable[..., Any], who: str) -> None:
    try:
        inspect.signature(func).bind_partial(rng=None)
    except TypeError:
        raise SchemaError(f"{who} has random=True, so its function must take the keyword rng.") from None
    except ValueError:
        pass  # It has no signature to look at.


def _operator(func: Any) -> Operator | None:
    """The operator that must be set up for `func`: itself, or the one whose method or partial it is."""
    while isinstance(func, partial):
        func = func.func
    owner = func.__self__ if inspect.ismethod(func) else func
    return owner if isinstance(owner, Operator) else None


def _checks(step: Step, schema: Mapping[str, Any]) -> dict[int, Declared]:
    checked = ((i, name, kind) for i, (name, kind) in enumerate(schema.items()) if object not in alternatives(kind))
    return {index: Declared(str(step), name, kind) for index, name, kind in checked}


def _with_declared(schema: dict[str, Any], types: Sequence[Any] | None, side: str, who: str) -> dict[str, Any]:
    """`schema`, with an operator's types where it declares none."""
    if types is None or not (schema or side == "input"):
        return schema
    if not (isinstance(types, tuple | list) and all(map(is_type, types))):
        raise SchemaError(f"{who} has an operator whose {side}_types is {types!r}. It must be a tuple of types.")
    if len(types) != len(schema):
        if len(schema) == 1 and side == "output":
            return schema  # The whole tuple goes into the one column.
        listed = ", ".join(map(type_name, types))
        raise SchemaError(f"{who} names {len(schema)} {side} columns, but its operator has {len(types)}: {listed}.")
    for (name, declared), own in zip(schema.items(), types, strict=True):
        if clashes(declared, own):
            raise SchemaError(f"{who} declares {name!r} as {type_name(declared)}, its operator as {type_name(own)}.")
    return {name: own if kind is Any else kind for (name, kind), own in zip(schema.items(), types, strict=True)}


def _read_annotations(step: Step, func: Callable[..., Any]) -> None:
    """Take the type of each column that declares none from the annotations of `func`."""
    called = partial(func, rng=None) if step.is_random else func
    parameters, result = callables.signature_types(called, len(step.inputs), str(step))
    is_batch, body = step.options.batch_size is not None, callables.body(func)
    if isinstance(func, InnerPipeline):
        parameters = func.takes
    if is_batch or not step.checks_args:
        parameters = [callables.item_type(kind) for kind in parameters]
    if step.verb == "flat_map":
        result = callables.item_type(result)
    elif inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
        result = list if result is Any else list[callables.item_type(result)]  # type: ignore[misc]
    results = func.gives if isinstance(func, InnerPipeline) else callables.column_types(result, len(step.outputs))
    if is_batch:
        results = [callables.item_type(kind) for kind in results]
    step.input_types = _known(step.input_types, parameters)
    step.output_types = _known(step.output_types, results)


def _known(declared: Sequence[Any], annotated: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(other if kind is Any else kind for kind, other in zip(declared, annotated, strict=True))


def _read_windowing(step: Step, how: Windowing, outputs: Mapping[str, Any]) -> None:
    who = str(step)
    per = None if how.per is STREAM else how.per
    for keyword, name in (("per", per), ("key", how.key), ("timestamp_col", how.stamp), ("start", how.start)):
        if name is not None and not (isinstance(name, str) and name.isidentifier()):
            raise SchemaError(
                f"{who} needs {keyword} to be a column name{' or STREAM' * (keyword == 'per')}, not {name!r}."
            )
    refuse_repeats([*outputs, *filter(None, (how.key, how.start))], who)
    step.windowing = how
