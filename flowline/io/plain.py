"""Reduces data to the built-in types that document formats know."""

from __future__ import annotations

import os
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from flowline.io.errors import DataError, brief
from flowline.io.records import as_record, is_a, is_frame, is_lazy, is_numbered, items_of
from flowline.markers import EMPTY

_SCALARS = frozenset({str, int, float, bool, type(None)})


def simplifier(other: Callable[[Any], Any], *, any_keys: bool = False) -> Callable[[Any], Any]:
    """Return a function that gives a value as dicts, lists and scalars. `other` converts or refuses the rest.

    What is simple already may be given back itself, and not as a copy.
    """
    all_scalars, all_texts = _SCALARS.issuperset, frozenset({str}).issuperset

    def convert(value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is dict and all_texts(map(type, value)):
            simple = value
            for key, item in value.items():
                if type(item) not in _SCALARS and (converted := convert(item)) is not item:
                    simple = dict(value) if simple is value else simple
                    simple[key] = converted
            return simple
        if kind is list and all_scalars(map(type, value)):
            return value
        if isinstance(value, list) or kind is tuple:
            return [item if type(item) in _SCALARS else convert(item) for item in value]
        if (record := as_record(value)) is not None:
            return {convert_key(key): convert(item) for key, item in record.items()}
        if is_missing(value):
            return None
        if is_a(value, "numpy", "ndarray", "generic") and value.dtype.kind in "mM":
            return convert(_numpy_times(value))
        if is_a(value, "numpy", "longdouble"):
            return convert(Decimal(str(value)))
        if is_frame(value) or is_lazy(value):
            return [convert(row) for row in items_of(value)]
        if is_a(value, "pandas", "Series") and not is_numbered(value):  # Its labels are part of the data.
            if not value.index.is_unique:
                raise DataError("The Series repeats a label, which a key cannot. Save its reset_index().")
            return convert(value.to_dict())
        if hasattr(value, "tolist"):
            return convert(value.tolist())
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return other(value)

    def convert_key(key: Any) -> Any:
        converted = key if isinstance(key, tuple) else convert(key)
        if isinstance(converted, str) or (any_keys and not isinstance(converted, tuple | list | dict)):
            return converted
        raise DataError(f"The key {brief(key)} would not load back as it is. Make it a str, or use Pickle.")

    return convert


def is_missing(value: Any) -> bool:
    """Whether this is one of the stand-ins for None."""
    return value is EMPTY or type(value).__name__ in ("NAType", "NaTType")


def _numpy_times(value: Any) -> Any:
    if value.dtype.str.endswith(("[ns]", "[ps]", "[fs]", "[as]")):  # `tolist` would give bare integers.
        coarse = value.astype(value.dtype.str[:-4] + "[us]")
        if ((coarse != value) & (value == value)).any():
            raise DataError(f"{brief(value)} is finer than a microsecond. Round it, or use Parquet.")
        value = coarse
    return value.tolist()


def decimal_as_number(value: Decimal) -> float | Decimal:
    """Return a float if it prints as the same number."""
    return float(value) if not value.is_finite() or Decimal(repr(float(value))) == value else value


def builtin_base(value: Any, format_name: str) -> Any:
    """Return a subclass of a scalar, such as an `IntEnum`, as that scalar, and refuse anything else."""
    if isinstance(value, str):
        return str.__str__(value)
    for base in (int, float):
        if isinstance(value, base):
            return base(value)
    raise DataError(f"{format_name} cannot hold the {type(value).__name__} {brief(value)}. Convert it, or use Pickle.")
