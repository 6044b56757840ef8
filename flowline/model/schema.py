"""Reads the schemas that verbs are given."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from flowline.errors import SchemaError
from flowline.model.column_types import is_type

#: A column name, a tuple or list of names, or a dict of name to type.
Schema: TypeAlias = str | Sequence[str] | Mapping[str, Any]


def parse(schema: Schema, who: str) -> dict[str, Any]:
    """Each name of `schema` with its declared type, or `Any`. `who` opens the message of an error."""
    if isinstance(schema, str):
        schema = (schema,)
    if not isinstance(schema, tuple | list | Mapping):
        raise SchemaError(f"{who} got {schema!r} as a schema. Give a name, a tuple of names or a dict of name to type.")
    for name in schema:
        if not (isinstance(name, str) and name.isidentifier()):
            several = isinstance(name, str) and "," in name
            hint = f" For several, write {tuple(part.strip() for part in name.split(','))}." if several else ""
            raise SchemaError(f"{who} got {name!r} as a column name, which must be a Python identifier.{hint}")
    refuse_repeats(list(schema), who)
    declared = dict(schema) if isinstance(schema, Mapping) else dict.fromkeys(schema, Any)
    for name, kind in declared.items():
        if not is_type(kind):
            raise SchemaError(f"{who} declares column {name!r} as {kind!r}, which is not a type.")
    return declared


def refuse_repeats(names: Sequence[str], who: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SchemaError(f"{who} names column {name!r} more than once.")
