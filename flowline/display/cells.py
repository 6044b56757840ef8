"""The HTML of one value, within what its table may still spend. No value is changed, consumed or opened."""

from __future__ import annotations

import dataclasses
import math
import time
from base64 import b64encode
from collections import Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from html import escape
from itertools import islice
from pathlib import PurePath
from types import MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image

from flowline.display import arrays, sounds, thumbnails
from flowline.display.text import visible
from flowline.markers import EMPTY
from flowline.model.preview import counted

MAX_BYTES, MAX_SECONDS = 1_000_000, 2.0
MAX_TEXT, MAX_ITEMS, MAX_PICTURES, MAX_DEPTH = 300, 8, 4, 3
#: The most values that one cell shows, however they are nested.
_MAX_VALUES = 40
_SLOW_REPR = 0.1
# Containers are known by their repr, since a subclass with one of its own may be hiding something.
_MAPPINGS: list[object] = [k.__repr__ for k in (dict, OrderedDict, defaultdict, Counter, UserDict, MappingProxyType)]
_SEQUENCES: list[object] = [k.__repr__ for k in (list, tuple, set, frozenset, deque, UserList)]
_BRACKETS: dict[type, tuple[str, str]] = {list: ("[", "]"), tuple: ("(", ")"), dict: ("{", "}"), set: ("{", "}")}


def text(value: str, most: int = MAX_TEXT) -> str:
    """Text as it is, up to a length and a number of lines."""
    start = "\n".join(value[:most].split("\n")[:8])
    rest = faint(f"… ({len(value):,} characters)") if len(start) < len(value) else ""
    return escape(visible(start, keep="\n\t")) + rest


def faint(html: str) -> str:
    return f'<span style="opacity:.7">{html}</span>'


class Cells:
    """Makes the cells of one table. Once its bytes or its time are spent, values get only a few words."""

    def __init__(self) -> None:
        self._bytes_left, self._deadline = MAX_BYTES, time.monotonic() + MAX_SECONDS
        self._values_left = 0
        self._slow: set[type] = set()

    @property
    def is_spent(self) -> bool:
        return self._bytes_left <= 0 or time.monotonic() > self._deadline

    def html(self, value: object, rate: float | None = None) -> str:
        self._values_left = 1 if self.is_spent else _MAX_VALUES
        html = self._any(value, rate, 0)
        self._bytes_left -= len(html.encode())
        return html

    def _any(self, value: Any, rate: float | None, depth: int) -> str:
        self._values_left -= 1
        try:
            return self._by_kind(value, rate, depth)
        except Exception as error:  # Any method of a user's object may raise anything.
            return faint(f"&lt;{_class_name(value)}, which raised {_class_name(error)} when shown&gt;")

    def _by_kind(self, value: Any, rate: float | None, depth: int) -> str:
        kind = type(value)
        own_repr: object = kind.__repr__
        if value is EMPTY or value is None:
            return faint(repr(value))
        if own_repr is str.__repr__ or kind is np.str_:
            most = MAX_TEXT // 5 if depth or self.is_spent else MAX_TEXT
            return f"'{text(value, most)}'" if depth or not value else text(value, most)
        if own_repr is int.__repr__ and value.bit_length() > 1000:
            return faint(f"an int of {value.bit_length():,} bits")
        if kind in (int, float, bool) or issubclass(kind, np.number | np.bool_ | np.datetime64):
            return text(arrays.number(value) if depth else str(value))
        if issubclass(kind, PurePath | date | timedelta):
            return text(str(value))
        if kind in (bytes, bytearray, np.bytes_):
            caption = (
                f"{escape(repr(bytes(value[:16])))}{faint(f'… ({len(value):,} bytes)') if len(value) > 16 else ''}"
            )
            if kind is bytes and not self.is_spent and (sound := sounds.start_of_file(value)):
                return self._player(sound, faint(f"{len(value):,} bytes,"))
            return self._with_picture(value, caption, depth)
        if issubclass(kind, Image.Image):
            return self._with_picture(value, faint(text(f"Image {value.mode} {value.width}×{value.height}")), depth)
        if arrays.is_array(value):
            return self._array(value, rate, depth)
        if issubclass(kind, Iterator):
            return faint(f"&lt;{_class_name(value)}, not read&gt;")
        if (members := _members(value)) is not None:
            return self._container(value, *members, rate, depth)
        if hasattr(kind, "shape") and hasattr(kind, "dtype"):
            return faint(text(arrays.heading(value)))
        if hasattr(kind, "shape") and hasattr(kind, "columns"):
            names = [*islice(getattr(value, "column_names", None) or value.columns, MAX_ITEMS)]
            listed = self._container(names, None, names, value.shape[1], None, depth)
            return f"{faint(text(f'{kind.__name__} {value.shape}'))} {listed}"
        return self._repr(value)

    def _repr(self, value: object) -> str:
        if type(value) in self._slow or self.is_spent or type(value).__repr__ is object.__repr__:
            return faint(f"&lt;{_class_name(value)}&gt;")
        started = time.monotonic()
        try:
            return text(str.__str__(repr(value)))
        finally:
            if time.monotonic() - started > _SLOW_REPR:
                self._slow.add(type(value))

    def _container(
        self, value: Any, names: Iterable[Any] | None, items: Iterable[Any], count: int, rate: float | None, depth: int
    ) -> str:
        if depth >= MAX_DEPTH or self._values_left <= 0:
            return faint(f"{_class_name(value)} of {count:,}")
        first = [*islice(items, MAX_ITEMS)]
        keys: list[Any] = [None] * len(first) if names is None else [*islice(names, len(first))]
        rates = sounds.rates_of(keys, first) if names is not None or isinstance(value, tuple) else [None] * len(first)
        parts: list[str] = []
        pictures = 0
        for key, item, own_rate in zip(keys, first, rates, strict=True):
            if self._values_left <= 0 or (pictures >= MAX_PICTURES and names is None):
                break
            if names is None:
                label = ""
            else:
                label = f"{self._any(key, None, MAX_DEPTH)}: " if type(value).__repr__ in _MAPPINGS else f"{text(key)}="
            parts.append(label + self._any(item, own_rate or rate, depth + 1))
            pictures += parts[-1].count("<img")
        if len(parts) < count:
            parts.append(faint(f"… {count - len(parts):,} more"))
        if pictures and names is None:
            return " ".join(parts)
        opening, closing = _BRACKETS.get(type(value), (f"{_class_name(value)}(", ")"))
        return opening + ", ".join(parts) + closing

    def _array(self, array: Any, rate: float | None, depth: int) -> str:
        heading, size = faint(text(arrays.heading(array))), math.prod(array.shape)
        if self.is_spent or not size:
            return heading
        if rate and (sound := sounds.start_of(array, rate)):
            return self._player(sound, heading)
        lines = [heading]
        if array.ndim <= 1 or size <= MAX_ITEMS:
            start = array[:MAX_ITEMS] if array.ndim == 1 else array
            start = arrays.as_numpy(start) if arrays.is_real(array) else start
            # tolist() would turn dates into counts of nanoseconds.
            values = [*start] if isinstance(start, np.ndarray) and start.ndim == 1 else start.tolist()
            if array.ndim == 1 and size > MAX_ITEMS:
                lines.append(self._container(values, None, values, size, None, depth))
            else:
                lines.append(self._any(values, None, min(depth, 1) if array.ndim else depth))
        if size > MAX_ITEMS and arrays.is_real(array) and not depth:
            lines.append(faint(arrays.statistics(array)))
        if count := thumbnails.images_in(array):
            shown = [self._thumbnail(array[n], 1) for n in range(min(count, 1 if depth else MAX_PICTURES))]
            more = faint(f"… {count - len(shown):,} more") if count > len(shown) else ""
            return _figure(" ".join([*shown, more]), "<br>".join(lines))
        return self._with_picture(array, ("<br>" if not depth else " ").join(lines), depth)

    def _with_picture(self, value: Any, caption: str, depth: int) -> str:
        picture = "" if self.is_spent else self._thumbnail(value, depth)
        return _figure(picture, caption) if picture else caption

    def _thumbnail(self, value: Any, depth: int) -> str:
        picture = thumbnails.thumbnail(value, thumbnails.SIDE * 3 // 4 if depth else thumbnails.SIDE)
        return _img(picture, "thumbnail") if picture else ""

    def _player(self, sound: sounds.Sound, heading: str) -> str:
        samples, rate, seconds = sound
        self._values_left -= _MAX_VALUES // 2  # So that a list of sounds gets two players.
        player = f'<audio controls src="{_uri("audio/mpeg", sounds.mp3(samples, rate))}" style="height:33px"></audio>'
        cut = (
            f", of which the first {counted(sounds.MAX_SECONDS, 'second')} play" if seconds > sounds.MAX_SECONDS else ""
        )
        length = faint(f"{seconds:,.2f} s at {rate:,.0f} Hz{cut}")
        return _figure(f"{_img(sounds.waveform(samples), 'waveform')} {player}", f"{heading} {length}")


def _members(value: Any) -> tuple[Iterable[Any] | None, Iterable[Any], int] | None:
    """The names, values and length of a container whose repr would list them all."""
    kind = type(value)
    own_repr: object = kind.__repr__
    if own_repr in _MAPPINGS:
        return value.keys(), value.values(), len(value)
    if own_repr in _SEQUENCES:
        return None, value, len(value)
    if kind is SimpleNamespace:
        return vars(value), vars(value).values(), len(vars(value))
    names: Sequence[str]
    if issubclass(kind, tuple) and getattr(own_repr, "__module__", None) == "collections":
        names = value._fields
    elif dataclasses.is_dataclass(kind) and hasattr(own_repr, "__wrapped__"):  # As the generated one has.
        names = [field.name for field in dataclasses.fields(kind) if field.repr]
    else:
        return None
    return names, (getattr(value, name) for name in names), len(names)


def _class_name(value: object) -> str:
    return text(type(value).__name__, 60)


def _uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def _img(picture: Image.Image, alt: str) -> str:
    return f'<img alt="{alt}" src="{_uri(*thumbnails.encoded(picture))}" style="max-width:none;margin:0">'


def _figure(media: str, caption: str) -> str:
    style = "display:inline-block;vertical-align:top"
    return f'<span style="{style}"><span style="white-space:nowrap">{media}</span><br>{caption}</span>'
