"""The keywords that every step with a function takes, and their checks."""

from __future__ import annotations

import inspect
import math
import numbers
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import timedelta
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from flowline.errors import SchemaError
from flowline.model.backends import BY_NAME, kind_of
from flowline.model.cache import Cache, parse_cache
from flowline.model.callables import is_async
from flowline.model.failures import Failure
from flowline.model.step import Options

if TYPE_CHECKING:
    from concurrent.futures import Executor


class StepOptions(TypedDict, total=False):
    """Every verb with a function takes these keywords."""

    #: What errors, `explain` and statistics call the step. By default, the function's name.
    name: str
    #: What to do with a row that has only some of the step's inputs: "raise", "skip" or "pass".
    on_empty: Literal["raise", "skip", "pass"]
    #: Call the function with `rng=`, a NumPy Generator that the seed, the epoch, the step and the row fix.
    random: bool
    #: The most calls at once, over all runs of the pipeline. "auto" is one for each usable core.
    workers: int | Literal["auto"]
    #: Where they run: "thread", "process", "ray", or a `concurrent.futures.Executor`.
    executor: Literal["thread", "process", "ray"] | Executor
    #: What each Ray actor asks for, such as {"CPU": 2, "GPU": 0.5}. By default, it reserves nothing.
    resources: Mapping[str, float]
    #: With False, rows leave the step as they finish.
    ordered: bool
    #: The most calls a second.
    rate: float
    #: How often a call that raised is tried again.
    retries: int
    #: Which errors are tried again: an exception class, several, or a function of the exception. By default, all.
    retry_on: type[BaseException] | Collection[type[BaseException]] | Callable[[Any], object]
    #: The seconds before a row's first retry, which then double. Or a function of the exception and the number of the
    #: attempt, which gives the seconds for which the whole step pauses.
    backoff: float | Callable[[Any, int], float | str | timedelta | None]
    #: The seconds after which a call raises TimeoutError.
    timeout: float
    #: "skip", or a function that is given each `Failure`, drops a row whose call raised.
    on_error: Literal["raise", "skip"] | Callable[[Failure], object]
    #: How many rows a run may drop so. The next failure is raised.
    max_errors: int
    #: For map, filter and flat_map: keep each row's result on disk. True, a folder, or a `Cache`.
    cache: bool | str | os.PathLike[str] | Cache


class RowOptions(StepOptions, total=False):
    """`map` and `filter` take these too."""

    #: Call the function with a list of up to so many values for each column.
    batch_size: int
    #: Call it with a NumPy array for each column, or with "arrow" an Arrow array, and expect arrays back.
    vectorized: bool | Literal["arrow"]
    #: The seconds after which a batch is sent though it is short.
    max_wait: float
    #: Fill each batch from all calls and streams of the pipeline that are in progress.
    shared: bool


MAX_WORKERS = 10_000


def parse_options(given: dict[str, Any], may_batch: bool, who: object, parallel_by_default: bool) -> Options:
    """`given` without `name`, `on_empty` and `random`, checked, with the defaults filled in."""
    known = (RowOptions if may_batch else StepOptions).__annotations__
    for keyword in given.keys() - known.keys():
        import difflib

        guess = "".join(f" Did you mean {match}=?" for match in difflib.get_close_matches(keyword, known, 1))
        raise SchemaError(f"{who} does not take {keyword}=.{guess}")
    given = {keyword: value for keyword, value in given.items() if value is not None}
    for keyword, least in (("batch_size", 1), ("retries", 0), ("max_errors", 0)):
        if keyword in given:
            given[keyword] = whole_number(given[keyword], keyword, who, least)
    if ("retry_on" in given or callable(given.get("backoff"))) and "retries" not in given:
        what = "retry_on=" if "retry_on" in given else "a function as backoff="
        raise SchemaError(f"{who} has {what}, which needs retries=.")
    if "retry_on" in given:
        given["retry_on"] = _parse_retry_on(given["retry_on"], who)
    if callable(given.get("backoff")):
        given["step_pause"] = _plain_function(given.pop("backoff"), "backoff", ("exception", "attempt"), who)
    for keyword in given.keys() & {"rate", "timeout", "backoff", "max_wait"}:
        given[keyword] = float(amount(given[keyword], keyword, who, keyword in ("backoff", "max_wait")))
    one_of(given.get("ordered", True), "ordered", (True, False), who)
    if not callable(on_error := given.get("on_error", "raise")):
        one_of(on_error, "on_error", ("raise", "skip"), who, "a function")
    if "max_errors" in given and on_error == "raise":
        raise SchemaError(f'{who} has max_errors=, which needs on_error="skip" or a function.')
    if "max_wait" in given and "batch_size" not in given:
        raise SchemaError(f"{who} has max_wait=, which needs batch_size=.")
    if one_of(given.get("shared", False), "shared", (True, False), who) and "batch_size" not in given:
        raise SchemaError(f"{who} has shared=True, which needs batch_size=.")
    if "cache" in given:
        given["cache"] = parse_cache(given["cache"], who)

    executor = given.get("executor", "thread")
    if isinstance(executor, str) or not callable(getattr(executor, "submit", None)):
        one_of(executor, "executor", BY_NAME, who, "a concurrent.futures.Executor")
    if "resources" in given:
        if not kind_of(executor, is_async=False).is_cluster:
            raise SchemaError(f'{who} has resources=, which needs executor="ray".')
        given["resources"] = parse_resources(given["resources"], who)
    given["has_workers_given"] = "workers" in given
    if "workers" not in given:
        is_parallel = parallel_by_default or "executor" in given
        given["workers"] = getattr(executor, "_max_workers", None) or ("auto" if is_parallel else 1)
    if given["workers"] != "auto":
        given["workers"] = whole_number(given["workers"], 'workers (unless "auto")', who)
        if given["workers"] > MAX_WORKERS:
            raise SchemaError(f"{who} has workers={given['workers']}, and the limit is {MAX_WORKERS}.")
    return Options(**given)


def _parse_retry_on(given: Any, who: object) -> Any:
    if callable(given) and not isinstance(given, type):
        return _plain_function(given, "retry_on", ("exception",), who)
    kinds = tuple(given) if isinstance(given, tuple | list | set | frozenset) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise SchemaError(f"{who} needs retry_on to be an exception class, several, or a function, not {given!r}.")
    return kinds


def _plain_function(func: Any, what: str, parameters: tuple[str, ...], who: object) -> Any:
    """`func`, checked now, since it is first called when something else has already gone wrong."""
    refusal = SchemaError(f"{who} needs {what} to be a plain function of ({', '.join(parameters)}), not {func!r}.")
    try:
        with suppress(ValueError):  # It has no signature to look at.
            inspect.signature(func).bind(*parameters)
    except TypeError:
        raise refusal from None
    if is_async(func):
        raise refusal
    return func


def parse_resources(given: Any, who: object) -> tuple[tuple[str, float], ...]:
    """Amounts by Ray's names for them, as `ray.cluster_resources()` shows them."""
    if not (isinstance(given, Mapping) and all(isinstance(name, str) and name for name in given)):
        raise SchemaError(f'{who} needs resources to be a dict such as {{"CPU": 2, "GPU": 1}}, not {given!r}.')
    amounts = {name: float(amount(value, f"resources[{name!r}]", who, True)) for name, value in given.items()}
    for name, value in amounts.items():
        usual = name.lower().removeprefix("num_").removesuffix("s").upper()
        if usual in ("CPU", "GPU") and name != usual:
            raise SchemaError(f"{who} has the resource {name!r}. Ray calls it {usual!r}.")
        if name != "memory" and not (value.is_integer() or 0.0001 <= value < 1):
            raise SchemaError(f"{who} asks for {value:g} of {name!r}. Ray gives whole ones, or 0.0001 to 1 of one.")
    return tuple(sorted(amounts.items()))


def whole_number(value: Any, what: str, who: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        kind = "a positive whole number" if least else "a whole number, 0 or more"
        raise SchemaError(f"{who} needs {what} to be {kind}, not {value!r}.")
    return int(value)


def amount(value: Any, what: str, who: object, may_be_zero: bool = False) -> Fraction:
    """A positive number, exactly as it was written. A timedelta counts as its seconds."""
    number = None
    if isinstance(value, timedelta):
        number = Fraction(value // timedelta(microseconds=1), 10**6)
    elif isinstance(value, numbers.Real) and type(value).__name__ not in ("bool", "timedelta64"):
        number = Fraction(str(value)) if math.isfinite(value) else None
    if number is None or number < 0 or not (number or may_be_zero):
        kind = "0 or a positive number" if may_be_zero else "a positive number"
        raise SchemaError(f"{who} needs {what} to be {kind}, not {value!r}.")
    return number


def one_of(value: Any, what: str, choices: Collection[Any], who: object, other: str | None = None) -> Any:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        *most, last = [*map(repr, choices), *([other] if other else [])]
        raise SchemaError(f"{who} needs {what} to be {', '.join(most)} or {last}, not {value!r}.")
    return value
