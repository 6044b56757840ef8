"""Turns a result into bytes and back. Only what is no array, tensor, scalar or plain container is pickled.

A value becomes a *form*, which `marshal` can write, and the *buffers* that hold the memory of its arrays.

>>> form, buffers = encode({"ids": (1, 2), "raw": bytearray(b"ab")})
>>> decode(form, memoryview(bytearray(b"".join(buffers))))
{'ids': (1, 2), 'raw': bytearray(b'ab')}
"""

from __future__ import annotations

import importlib
import io
import marshal
import pickle
import sys
from typing import Any

import numpy as np

from flowline.fingerprint.hashing import SCALARS

#: Each buffer starts at a multiple of this, so that an array can use its memory in place.
ALIGNMENT = 16
_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_FLAT = frozenset(_CONTAINERS.values())
_DEEPEST = 100


class Unstorable(Exception):
    """A value would not come back as it was. The message says why."""


class _TooDeep(Exception):
    """A value holds itself, or is nested more deeply than `marshal` allows."""


def encode(value: Any) -> tuple[Any, list[Any]]:
    try:
        encoder = _Encoder()
        return encoder.form(value, _DEEPEST), encoder.buffers
    except _TooDeep:
        return _pickled(value), []


class _Encoder:
    """Collects the buffers of one value."""

    def __init__(self) -> None:
        self.buffers: list[Any] = []
        self._size = 0

    def form(self, value: Any, depth: int) -> tuple[Any, ...]:
        kind = type(value)
        if kind in SCALARS or (kind in _FLAT and SCALARS.issuperset(map(type, value))):
            return "plain", value
        if not depth:
            raise _TooDeep
        if kind is np.ndarray and _is_raw(value.dtype):
            return "array", self._add(value), value.dtype.str, value.shape
        if kind in _FLAT:
            return kind.__name__, [self.form(item, depth - 1) for item in value]
        if kind is dict:
            return "dict", self.form(tuple(value), depth - 1), self.form(tuple(value.values()), depth - 1)
        if kind is bytearray:
            return "bytearray", bytes(value)
        if kind in (np.str_, np.bytes_):
            return "text", str(value) if kind is np.str_ else bytes(value)
        if isinstance(value, np.generic) and _is_raw(value.dtype) and np.dtype(value.dtype.str).type is kind:
            return "scalar", value.tobytes(), value.dtype.str
        if (torch := sys.modules.get("torch")) and kind is torch.Tensor and _is_dense(value):
            raw = value.resolve_conj().resolve_neg().reshape(-1).clone(memory_format=torch.contiguous_format)
            dtype = str(value.dtype).removeprefix("torch.")
            return "tensor", self._add(raw.view(torch.uint8).numpy()), raw.nbytes, dtype, tuple(value.shape)
        return _pickled(value)

    def _add(self, array: Any) -> int:
        if padding := -self._size % ALIGNMENT:
            self.buffers.append(bytes(padding))
        start = self._size + padding
        is_lendable = array.flags.c_contiguous and array.dtype.kind in "biufc" and array.size and array.ndim
        self.buffers.append(array.reshape(-1).view(np.uint8).data if is_lendable else array.tobytes())
        self._size = start + array.nbytes
        return start


def _is_raw(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufcmMSU" and dtype.itemsize > 0 and dtype.metadata is None


def _is_dense(tensor: Any) -> bool:
    is_special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or vars(tensor)
    return tensor.is_cpu and tensor.layout is sys.modules["torch"].strided and not is_special


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is object:
            raise TypeError("a copy of a bare object() would not equal it")
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            if not value.is_cpu:
                raise TypeError("another process may not have the device of its tensor, so return tensor.cpu()")
            if value.grad_fn:
                raise TypeError("its tensor is part of a graph, so return tensor.detach()")
        return NotImplemented


def _pickled(value: Any) -> tuple[str, bytes]:
    try:
        _Pickler(file := io.BytesIO(), protocol=5).dump(value)
    except Exception as error:  # An object may refuse with any error at all.
        raise Unstorable(f"it gave a {type(value).__name__} that cannot be stored: {error}") from None
    return "pickle", file.getvalue()


def copies(value: Any, count: int) -> list[Any]:
    """What so many hits would give. Raises `Unstorable` if there could be none."""
    form, buffers = encode(value)
    try:
        data = marshal.dumps(form, 4)
        return [decode(marshal.loads(data), memoryview(bytearray().join(buffers))) for _ in range(count)]
    except Exception as error:  # A pickle's class may refuse with any error at all.
        raise Unstorable(f"it gave a {type(value).__name__} that cannot be read back: {error}") from None


def decode(form: tuple[Any, ...], memory: memoryview) -> Any:
    """Its arrays use `memory`, which holds the buffers one after another."""
    match form:
        case "plain", value:
            return value
        case "array", start, dtype, shape:
            return np.ndarray(shape, dtype, memory, start)
        case "dict", keys, values:
            return dict(zip(decode(keys, memory), decode(values, memory), strict=True))
        case "bytearray", data:
            return bytearray(data)
        case "text", text:
            return np.str_(text) if isinstance(text, str) else np.bytes_(text)
        case "scalar", data, dtype:
            return np.frombuffer(data, dtype)[0]
        case "tensor", start, size, dtype, shape:
            torch = importlib.import_module("torch")

            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
            tensor.view(-1).view(torch.uint8).numpy()[:] = np.frombuffer(memory[start : start + size], np.uint8)
            return tensor
        case "pickle", data:
            return pickle.loads(data)
    return _CONTAINERS[form[0]]([decode(item, memory) for item in form[1]])
