"""Reads the schemas that verbs are given, and holds the columns that a step takes or gives."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

from flowline.errors import SchemaError
from flowline.markers import EMPTY
from flowline.model.column_types import alternatives, fits, is_type, type_name
from flowline.model.preview import preview

#: A column name, a tuple or list of names, or a dict of name to type.
Schema: TypeAlias = str | Sequence[str] | Mapping[str, Any]


class Declared:
    """A column's declared type, which every value is checked against."""

    def __init__(self, who: object, column: str, kind: Any) -> None:
        self.who, self.column, self.kind = str(who), column, kind
        self.options = alternatives(kind)

    def check(self, value: object) -> None:
        if not fits(value, self.options) and value is not EMPTY:
            raise SchemaError(
                f"{self.who} declares column {self.column!r} as {type_name(self.kind)}, "
                f"but got {type(value).__name__}: {preview(value)}"
            )


class Columns(tuple[str, ...]):
    """The names of the columns that a step takes or gives, with their types.

    >>> columns = parse({"n": int, "note": Any}, "A step")
    >>> columns, columns.types, list(columns.checks)
    (('n', 'note'), (<class 'int'>, typing.Any), [0])
    """

    #: What is known of each column's type, whether declared or annotated.
    types: tuple[Any, ...]
    #: The declared types alone, by position.
    checks: dict[int, Declared]

    def __new__(cls, names: Iterable[str] = (), types: Iterable[Any] = (), checks: Mapping[int, Declared] = {}) -> Self:
        self = super().__new__(cls, names)
        self.types, self.checks = tuple(types) or (Any,) * len(self), dict(checks)
        return self

    @classmethod
    def declared(cls, names: Sequence[str], types: Sequence[Any], who: object) -> Self:
        """Columns whose values are checked against `types`."""
        pairs = enumerate(zip(names, types, strict=True))
        checks = {at: Declared(who, name, kind) for at, (name, kind) in pairs if object not in alternatives(kind)}
        return cls(names, types, checks)

    def annotated(self, types: Sequence[Any]) -> Columns:
        """These columns, where those without a type have the one in `types`, which is not checked."""
        known = [other if kind is Any else kind for kind, other in zip(self.types, types, strict=True)]
        return Columns(self, known, self.checks)

    def schema(self) -> dict[str, Any]:
        return dict(zip(self, self.types, strict=True))


def parse(schema: Schema, who: object, may_repeat: bool = False) -> Columns:
    """The columns of `schema`. `who` opens the message of an error."""
    if isinstance(schema, str):
        schema = (schema,)
    if not isinstance(schema, tuple | list | Mapping):
        raise SchemaError(f"{who} got {schema!r} as a schema. Give a name, a tuple of names or a dict of name to type.")
    for name in schema:
        if not (isinstance(name, str) and name.isidentifier()):
            several = isinstance(name, str) and "," in name
            hint = f" For several, write {tuple(part.strip() for part in name.split(','))}." if several else ""
            raise SchemaError(f"{who} got {name!r} as a column name, which must be a Python identifier.{hint}")
    if not may_repeat:
        refuse_repeats(list(schema), who)
    if not isinstance(schema, Mapping):
        return Columns(schema)
    for name, kind in schema.items():
        if not is_type(kind):
            raise SchemaError(f"{who} declares column {name!r} as {kind!r}, which is not a type.")
    return Columns.declared(list(schema), list(schema.values()), who)


def refuse_repeats(names: Sequence[str], who: object) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SchemaError(f"{who} names column {name!r} more than once.")
