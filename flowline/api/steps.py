"""Makes a step from a verb's arguments, and checks all that can be checked without the chain."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

from flowline.api.inner_pipeline import InnerPipeline
from flowline.api.pipeline import Pipeline
from flowline.errors import SchemaError
from flowline.markers import STREAM
from flowline.model import callables
from flowline.model.annotations import signature
from flowline.model.column_types import clashes, is_type, type_name
from flowline.model.operator import Operator
from flowline.model.options import one_of, parse_options
from flowline.model.schema import Columns, Schema, parse, refuse_repeats
from flowline.model.step import FunctionStep, Step, Vectorized, calling, describe, with_inner_steps
from flowline.model.verbs import FlatMapStep, GatheringStep, ReduceStep

S = TypeVar("S", bound=Step)
F = TypeVar("F", bound=FunctionStep)
#: A vectorized step gathers so many rows where they do not come in blocks. They may be whole images.
_VECTORIZED_ROWS = 256
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Draft(Generic[S]):
    """Stands for a step in errors while its arguments are checked. It knows the user's line that builds the step."""

    def __init__(self, kind: type[S], name: str | None = None, func: object = None) -> None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        self.kind, self.name, self.site = kind, "", f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        if not isinstance(name, str | None):
            raise SchemaError(f"{self} needs name to be text, not {name!r}.")
        self.name = name or (callables.default_name(func) if callable(func) else "")

    def __str__(self) -> str:
        return describe(self.kind.verb, self.name, self.site)

    def finish(self, **fields: Any) -> S:
        return self.kind(name=self.name, site=self.site, **fields)

    def finish_calling(
        self: Draft[F],
        input_schema: Schema,
        output_schema: Schema,
        func: Callable[..., Any],
        keywords: Mapping[str, Any],
        **fields: Any,
    ) -> F:
        """The step, for a verb that calls `func`. `fields` are those of the verb's own record."""
        inputs, outputs = parse(input_schema, self, may_repeat=True), parse(output_schema, self)
        if self.name == "<lambda>":
            self.name = ", ".join(outputs or inputs) or "lambda"
            inputs, outputs = (Columns.declared(columns, columns.types, self) for columns in (inputs, outputs))
        kind, who = self.kind, str(self)
        _refuse_non_function(func, who)
        if isinstance(func, Pipeline):
            func = InnerPipeline(func, who, kind, len(inputs), len(outputs))
            fields |= {"inner_steps": func.steps, "needs_outer_run": _needs_outer_run(func.steps)}
        operator = _operator(func)
        given = {keyword: value for keyword, value in keywords.items() if keyword not in ("name", "on_empty", "random")}
        has_batch_size, vectorized = given.get("batch_size") is not None, _vectorized(given, kind, func, who)
        gets_threads = bool(operator and operator.thread_safe and operator.wants_threads and kind is not ReduceStep)
        options = parse_options(given, kind.may_batch, who, gets_threads)
        on_empty = one_of(keywords.get("on_empty", "raise"), "on_empty", ("raise", "skip", "pass"), who)
        asks_for_rng = isinstance(func, Operator) and bool(getattr(func, "random", False))
        is_random = one_of(keywords.get("random", asks_for_rng), "random", (True, False), who)
        if options.cache and not kind.may_cache:
            raise SchemaError(f"{who} does not take cache=. Only map, filter and flat_map do.")
        if options.cache and is_random:
            raise SchemaError(f"{who} is random, so cache= would repeat its first draws. Cache the step before it.")
        is_batch = options.batch_size is not None
        if not inputs and (is_batch or not kind.may_take_nothing):
            raise SchemaError(f"{who} needs at least one column to give to its function.")
        if isinstance(func, Operator):
            inputs = _with_declared(inputs, func.input_types, "input", who)
            outputs = _with_declared(outputs, func.output_types, "output", who)
        if is_random:
            _need_rng(func, who)
        takes, gives = _annotations(kind, func, is_batch, is_random, len(inputs), len(outputs), who)
        if vectorized:  # Its annotations describe arrays, and say nothing of a row's value.
            takes, gives = [Any] * len(inputs), [Any] * len(outputs)
        step = self.finish(
            inputs=inputs.annotated(takes),
            outputs=outputs.annotated(gives),
            on_empty=on_empty,
            func=_adapted(kind, func, is_batch, is_random),
            options=options,
            operator=operator,
            is_async=callables.is_async(func),
            is_random=is_random,
            vectorized=vectorized,
            has_batch_size=has_batch_size,
            **fields,
        )
        if options.cache and any(inner.may_leave_out_rows for inner in with_inner_steps(step.inner_steps)):
            raise SchemaError(
                f"{who} would cache results that lack failed or late rows. Cache its inner steps instead."
            )
        if isinstance(step, GatheringStep):
            _check_column_keywords(step)
        return step


def _refuse_non_function(func: object, who: str) -> None:
    if not callable(func):
        hint = " A chain becomes a pipeline with .output(...)." if hasattr(func, "flat_map") else ""
        raise SchemaError(f"{who} needs a function, not {func!r}.{hint}")
    if isinstance(func, type) and issubclass(func, Operator):
        raise SchemaError(f"{who} got the class {func.__name__}. Pass an instance: {func.__name__}().")


def _vectorized(given: dict[str, Any], kind: type[FunctionStep], func: object, who: str) -> Vectorized:
    """Take `vectorized=` out of the options that were `given`, and add what it implies."""
    if not kind.may_batch:
        return False
    vectorized: Vectorized = one_of(given.pop("vectorized", None) or False, "vectorized", (False, True, "arrow"), who)
    if vectorized and isinstance(func, InnerPipeline):
        raise SchemaError(f"{who} is a pipeline, which takes rows. Put vectorized= on its own steps.")
    if vectorized and given.get("cache"):
        raise SchemaError(
            f"{who} cannot have both vectorized= and cache=, which looks each row up by itself. "
            "To cache its rows, use batch_size= with a function of lists. To skip the whole table, use a job."
        )
    if vectorized and given.get("batch_size") is None:
        given["batch_size"] = _VECTORIZED_ROWS
    return vectorized


def _needs_outer_run(steps: Sequence[Step]) -> bool:
    has_coroutines = any(step.is_async or step.needs_outer_run for step in calling(steps))
    return has_coroutines or any(step.may_leave_out_rows for step in steps)


def _adapted(kind: type[FunctionStep], func: Callable[..., Any], is_batch: bool, is_random: bool) -> Callable[..., Any]:
    """`func`, as the engine calls it."""
    if kind is not FlatMapStep and inspect.isgeneratorfunction(callables.body(func)):
        func = partial(callables.listed, func)
    if kind is ReduceStep:
        func = partial(callables.with_iterators, func)
    if is_random:
        from flowline.engine.runtime.randomness import with_rng, with_rngs

        func = partial(with_rngs if is_batch else with_rng, func)
    return func


def _need_rng(func: Callable[..., Any], who: str) -> None:
    try:
        signature(func).bind_partial(rng=None)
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


def _with_declared(columns: Columns, types: Sequence[Any] | None, side: str, who: str) -> Columns:
    """`columns`, with an operator's types where they declare none."""
    if types is None or not (columns or side == "input"):
        return columns
    if not (isinstance(types, tuple | list) and all(map(is_type, types))):
        raise SchemaError(f"{who} has an operator whose {side}_types is {types!r}. It must be a tuple of types.")
    if len(types) != len(columns):
        if len(columns) == 1 and side == "output":
            return columns  # The whole tuple goes into the one column.
        listed = ", ".join(map(type_name, types))
        raise SchemaError(f"{who} names {len(columns)} {side} columns, but its operator has {len(types)}: {listed}.")
    for name, declared, own in zip(columns, columns.types, types, strict=True):
        if clashes(declared, own):
            raise SchemaError(f"{who} declares {name!r} as {type_name(declared)}, its operator as {type_name(own)}.")
    return Columns.declared(columns, columns.annotated(types).types, who)


def _annotations(
    kind: type[FunctionStep], func: Any, is_batch: bool, is_random: bool, inputs: int, outputs: int, who: str
) -> tuple[list[Any], list[Any]]:
    """The types of the input and output columns, as far as the annotations of `func` tell them."""
    takes, result = callables.signature_types(partial(func, rng=None) if is_random else func, inputs, who)
    body = callables.body(func)
    if kind is FlatMapStep:
        result = callables.item_type(result)
    elif inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
        result = list if result is Any else list[callables.item_type(result)]  # type: ignore[misc]
    gives = callables.column_types(result, outputs)
    if isinstance(func, InnerPipeline):
        takes, gives = func.takes, func.gives
    if is_batch or not kind.takes_rows:
        takes = [*map(callables.item_type, takes)]
    return takes, [*map(callables.item_type, gives)] if is_batch else gives


def _check_column_keywords(step: GatheringStep) -> None:
    keywords = {"per": "per", "key": "key", "timestamp_col": "stamp", "start": "start"}
    for keyword, name in ((keyword, getattr(step, field, None)) for keyword, field in keywords.items()):
        is_stream = keyword == "per" and name is STREAM
        if not (name is None or is_stream or (isinstance(name, str) and name.isidentifier())):
            wanted = "a column name or STREAM" if keyword == "per" else "a column name"
            raise SchemaError(f"{step} needs {keyword} to be {wanted}, not {name!r}.")
    refuse_repeats([*step.outputs, *step.added_columns], step)
