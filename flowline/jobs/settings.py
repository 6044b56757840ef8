"""The stored form of what a scenario sets: a parameter's value, or a data node in another's stead."""

from __future__ import annotations

import json
import os
import pickle
import pkgutil
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from flowline.io import IO, Rows, Value
from flowline.io.errors import brief
from flowline.io.secrets import URL


def key_of(data: IO, root: Path) -> str:
    """What a data node is known by after a restart, also if the project's folder has moved."""
    if isinstance(data, Value):
        return f"value:{data.name}"
    return ascii(data.place.removeprefix(os.path.join(os.path.realpath(root.parent), "")))[1:-1]


def dump_value(value: Any) -> bytes:
    try:
        return pickle.dumps(value, protocol=5)
    except Exception as error:
        raise TypeError(
            f"A scenario pickles its parameters to keep them, but {brief(value)} refuses: {error}"
        ) from error


def dump_node(data: IO, root: Path) -> dict[str, Any] | None:
    """Its class and options as JSON's types, or None if they hold a password or would not make the same node."""
    if isinstance(data, Rows):
        return (source := dump_node(data.source, root)) and source | {"rows": True}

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
    data: IO = pkgutil.resolve_name(form["class"])(**options)
    return data.rows() if form.get("rows") else data
