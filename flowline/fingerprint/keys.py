"""Keys a value by what it holds, alike in every process, and fast enough to be asked for each row."""

from __future__ import annotations

import hashlib
import marshal
import sys
from collections.abc import Callable
from pathlib import PosixPath, WindowsPath
from typing import Any

from flowline.fingerprint.attached import Attached
from flowline.fingerprint.errors import Opaque
from flowline.fingerprint.hashing import SCALARS, Hasher, Rules


def value_key(value: Any, rules: Rules | None = None, attached: Attached | None = None) -> bytes:
    """Return 32 bytes that are equal for equal values of the same types, whichever of their parts are one object.

    A dict's order counts, since code can see it. An instance counts with its class's code, for which `rules` and
    `attached` go to a `Hasher`: give the same `Attached` to every call.

    >>> tags = ["a"]
    >>> value_key([tags, tags]) == value_key([["a"], ["a"]]), value_key(1) == value_key(1.0)
    (True, False)
    """
    if type(value) in SCALARS:
        return hashlib.sha256(marshal.dumps(value, 2)).digest()
    state = hashlib.sha256()
    try:
        _feed(value, state.update, lambda other: Hasher(rules, attached).digest(other))
    except RecursionError:
        raise Opaque("a value that holds itself, or is nested too deeply") from None
    return state.digest()


def _feed(value: Any, write: Callable[[Any], None], digest: Callable[[Any], str]) -> None:
    kind = type(value)
    if kind in SCALARS or (kind in (list, tuple) and SCALARS.issuperset(map(type, value))):
        write(marshal.dumps(value, 2))  # Later versions tell equal strings apart by their identity.
    elif kind in (list, tuple, dict):
        write(f"<{kind.__name__} {len(value)}>".encode())
        for part in (tuple(value), tuple(value.values())) if kind is dict else value:
            _feed(part, write, digest)
    elif kind in (PosixPath, WindowsPath):
        write(b"<path>" + marshal.dumps(str(value), 2))
    elif _is_numeric_array(value):
        write(f"<{kind.__name__} {value.dtype.str} {value.shape}>".encode())
        write(value if value.ndim and value.flags.c_contiguous else value.tobytes())
    else:
        write(f"<object {digest(value)}>".encode())


def _is_numeric_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    is_plain = numpy is not None and (type(value) is numpy.ndarray or type(value) in numpy.ScalarType)
    return is_plain and hasattr(value, "dtype") and value.dtype.kind in "biufc"
