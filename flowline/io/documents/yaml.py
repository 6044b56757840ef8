"""YAML, read safely and by the rules of version 1.2."""

from __future__ import annotations

import re
from collections.abc import Generator
from dataclasses import field
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from typing import Any, BinaryIO

from flowline.extras import require
from flowline.io.base import data_node
from flowline.io.decoding import as_text, write_text
from flowline.io.errors import DataError, as_data_error, brief, located
from flowline.io.file import File
from flowline.io.numbers import float_or_decimal
from flowline.io.plain import builtin_base, decimal_as_number, simplifier
from flowline.io.records import is_lazy, items_of

_TAG = "tag:yaml.org,2002:"
# PyYAML follows version 1.1, where `NO` is False, `0042` is 34, `12:30` is 750 and `1e-3` is text.
_SCALARS = {
    "bool": ("tTfF", r"true|True|TRUE|false|False|FALSE"),
    "int": ("-0123456789", r"-?(0|[1-9][0-9]*(_[0-9]{3})*)|0x[0-9a-fA-F]+|0o[0-7]+"),
    "float": (
        "-+.0123456789",
        r"[-+]?(((0|[1-9][0-9]*)\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9][eE][0-9]+|[1-9][0-9]*[eE][-+][0-9]+"
        r"|\.(inf|Inf|INF))|\.(nan|NaN|NAN)",
    ),
}


@data_node
class YAML(File):
    """One YAML document. No tag in it can run code, and only `true` and `false` are booleans.

    >>> _ = open("config.yaml", "w").write("country: NO\\nzip: 0042\\nrate: 1e-3")
    >>> YAML("config.yaml").load()
    {'country': 'NO', 'zip': '0042', 'rate': 0.001}
    """

    encoding: str | None = field(default=None, kw_only=True)

    def read(self, file: BinaryIO) -> Any:
        yaml = require("yaml", extra="data")
        with as_text(file, self.encoding) as text:
            whole = text.read()
        with as_data_error("Not valid YAML", yaml.YAMLError, ValueError, ArithmeticError):
            try:
                return yaml.load(whole, _loader())
            except yaml.MarkedYAMLError as error:
                line = error.problem_mark.line
                written = "".join(whole.splitlines()[line : line + 1])
                problem = ", ".join(filter(None, (error.context, error.problem)))
                raise DataError(f"Not valid YAML on line {line + 1}, {brief(written)}: {problem}.") from None

    def _rows(self) -> Generator[Any, None, None]:
        document = self.load()
        with located(self.place):
            if document is None:
                raise DataError("It is empty, where a list of rows was expected. A list of no rows is written [].")
            rows = items_of(document)
        yield from rows

    def write(self, file: BinaryIO, data: Any) -> None:
        yaml = require("yaml", extra="data")
        data = list(items_of(data)) if is_lazy(data) else data
        with as_data_error("Cannot save this as YAML", yaml.YAMLError, UnicodeError):
            text = yaml.dump(_plain(data), Dumper=_dumper(), allow_unicode=True, sort_keys=False)
        write_text(file, [text], self.encoding)


def _yaml_scalar(value: Any) -> Any:
    if isinstance(value, datetime) and not getattr(value, "nanosecond", 0):
        return datetime.combine(value.date(), value.timetz())
    if type(value) in (date, bytes):
        return value
    if isinstance(value, set | frozenset):
        return set(_plain(dict.fromkeys(value)))
    return decimal_as_number(value) if isinstance(value, Decimal) else builtin_base(value, "YAML")


_plain = simplifier(_yaml_scalar, any_keys=True)


def _with_scalars(cls: Any) -> Any:
    for name, (first_characters, pattern) in _SCALARS.items():
        cls.add_implicit_resolver(_TAG + name, re.compile(f"(?:{pattern})\\Z"), list(first_characters))
    return cls


@cache
def _dumper() -> Any:
    """A dumper that quotes any text which either version of YAML would take for something else."""
    import yaml

    def represent_decimal(dumper: Any, value: Decimal) -> Any:
        return dumper.represent_scalar(_TAG + ("int" if str(value).lstrip("-").isdigit() else "float"), str(value))

    dumper: Any = type("Dumper", (getattr(yaml, "CSafeDumper", yaml.SafeDumper),), {})
    dumper.ignore_aliases = lambda *_: True  # A list that occurs twice is written twice.
    dumper.add_multi_representer(Decimal, represent_decimal)
    return _with_scalars(dumper)


@cache
def _loader() -> Any:
    import yaml

    base: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

    class Loader(base):  # type: ignore[misc]
        # The C parser is kept for speed, but its composer would overflow the stack on deep nesting.
        get_single_node = yaml.composer.Composer.get_single_node
        compose_document = yaml.composer.Composer.compose_document
        compose_node = yaml.composer.Composer.compose_node
        compose_scalar_node = yaml.composer.Composer.compose_scalar_node
        compose_sequence_node = yaml.composer.Composer.compose_sequence_node

        def __init__(self, text: str) -> None:
            super().__init__(text)
            self.anchors: dict[str, Any] = {}

        def compose_mapping_node(self, anchor: Any) -> Any:
            node = yaml.composer.Composer.compose_mapping_node(self, anchor)
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and key.tag != _TAG + "merge":
                    # By value, since 1, 1.0 and true are one key in a dict.
                    if (value := self.construct_object(key, deep=True)) in seen:
                        raise DataError(f"Line {key.start_mark.line + 1} repeats the key {key.value!r}.")
                    seen.add(value)
            return node

        def construct_number(self, node: Any) -> Any:
            special = node.value.lower().endswith(("inf", "nan"))
            return self.construct_yaml_float(node) if special else float_or_decimal(node.value)

    replaced = {_TAG + name for name in (*_SCALARS, "value")}
    Loader.yaml_implicit_resolvers = {
        first: [resolver for resolver in resolvers if resolver[0] not in replaced]
        for first, resolvers in base.yaml_implicit_resolvers.items()
    }
    Loader.add_constructor(_TAG + "float", Loader.construct_number)
    return _with_scalars(Loader)
