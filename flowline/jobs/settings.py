"""The stored form of what a scenario sets: a parameter's value, or a data source in another's stead."""

from __future__ import annotations

import io
import json
import pickle
import re
import reprlib
from collections.abc import Mapping
from dataclasses import fields
from datetime import date
from enum import Enum
from numbers import Number
from pathlib import Path, PurePath
from typing import Any

from flowline import moved
from flowline.io import IO, Rows
from flowline.io.errors import brief
from flowline.jobs.errors import JobError
from flowline.jobs.places import label, secrets_of
from flowline.jobs.secrets import holds_secret, is_secret, is_secret_text, named_parts
from flowline.storage import URL, redact


def dump_value(value: Any, name: str | None = None) -> bytes | None:
    """Its pickle, or None if it is or holds a secret."""
    try:
        pickled = pickle.dumps(value, 5)
    except Exception as error:
        raise TypeError(
            f"A scenario pickles its parameters to keep them, but {brief(value)} refuses: {error}"
        ) from error
    return None if holds_secret(value, name) else pickled


def load_value(pickled: bytes, parameter: IO) -> Any:
    try:
        return moved.load(io.BytesIO(pickled))
    except Exception as error:  # A class may refuse with any error at all.
        raise JobError(
            f"The stored value of {label(parameter)} cannot be read: {error!r}. It is still in the store. "
            "Make its class importable, assign it again, or remove it with del scenario[data]."
        ) from error


class _Discreet(reprlib.Repr):
    """Hides secrets before it shortens a text, since they cannot be told from the rest afterwards."""

    def __init__(self) -> None:
        super().__init__()
        self.maxstring = self.maxother = 60

    def repr_str(self, text: str, level: int) -> str:
        starred = redact(text)
        # Without its stars, a URL shows whether they have covered all its secrets.
        is_covered = "://" in text and not is_secret_text(re.sub(r"[^/?&\s]*\*\*\*@?", "", starred))
        return super().repr_str("***" if is_secret_text(text) and not is_covered else starred, level)

    def repr1(self, value: Any, level: int) -> str:
        """Only a dict's keys show which of its parts to hide."""
        hidden = [name for name, part in named_parts(value) if is_secret(name, part)]
        return "***" if hidden and (type(value) is not dict or hidden[-1] not in value) else super().repr1(value, level)

    def repr_dict(self, items: dict[Any, Any], level: int) -> str:
        return super().repr_dict({key: "***" if _is_hidden(key, item) else item for key, item in items.items()}, level)

    def repr_instance(self, value: Any, level: int) -> str:
        if isinstance(value, Number | date | Enum | PurePath | None):
            return super().repr_instance(value, level)
        return f"<{type(value).__name__}>"


def _is_hidden(name: object, value: Any) -> bool:
    """Stars cost the history little, so here a name alone is enough."""
    return is_secret(name, value) or (isinstance(name, str) and redact(f"{name}=x").endswith("=***"))


def shown(name: str, value: Any) -> str:
    """A parameter as the history keeps it."""
    return (
        "***"
        if _is_hidden(name, value) or (type(value) is int and holds_secret(value, name))
        else _Discreet().repr(value)
    )


def dump_node(data: IO, root: Path) -> dict[str, Any] | None:
    """Its class and options as JSON's types, or None if they hold a secret or would not make the same node."""
    if isinstance(data, Rows):
        return (source := dump_node(data.source, root)) and source | {"rows": True}
    if secrets_of(data):
        return None

    def plain(value: Any) -> Any:
        if isinstance(value, Path):
            return {"$path": str(value.relative_to(root.parent) if value.is_relative_to(root.parent) else value)}
        return str(value) if isinstance(value, URL) else dict(value) if isinstance(value, Mapping) else value

    try:
        options = {option.name: plain(getattr(data, option.name)) for option in fields(data) if option.init}
        form = {"class": f"{type(data).__module__}:{type(data).__qualname__}", "options": options}
        return form if load_node(json.loads(json.dumps(form)), root) == data else None
    except (TypeError, ValueError, AttributeError, ImportError):
        return None


def load_node(form: dict[str, Any], root: Path) -> IO:
    options = {
        name: root.parent / value["$path"] if isinstance(value, dict) and "$path" in value else value
        for name, value in form["options"].items()
    }
    data: IO = moved.find(*form["class"].split(":"))(**options)
    return data.rows() if form.get("rows") else data
