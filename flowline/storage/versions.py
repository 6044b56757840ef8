"""Tells whether objects in a store such as S3 have changed, without downloading them."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from more_itertools import map_reduce

from flowline.storage.files import stamp, store_of
from flowline.storage.locations import locate
from flowline.storage.object_stores import ObjectStore

#: These stores give each write of an object a new version. Other servers tell only a time, in whole seconds.
_VERSIONED = ("s3://", "s3a://", "gs://", "gcs://", "az://", "abfs://", "abfss://")


def is_versioned(url: str) -> bool:
    """Whether the object can be known by this text and a version. Stars for a secret may stand for several objects."""
    return url.startswith(_VERSIONED) and "***" not in url


def version_in(found: tuple[Any, ...] | None) -> str | None:
    """Return the version that an object's stamp tells. A size alone tells none."""
    return ascii(found) if found and len(found) > 1 else None


def versions(urls: Sequence[str]) -> dict[str, str | None]:
    """Return each object's version, or None if the store tells none. A missing one raises `FileNotFoundError`."""
    found = {}
    for folder, inside in map_reduce(urls, lambda url: url.rpartition("/")[0]).items():
        listed = _stamps_in(folder) if len(inside) > 1 else {}  # One request lists a thousand.
        for url in inside:
            sys.audit("flowline.open", url)
            found[url] = version_in(listed.get(url.rpartition("/")[2]) or stamp(url))
    return found


def _stamps_in(folder: str) -> dict[str, tuple[Any, ...]]:
    with suppress(FileNotFoundError):
        if isinstance(store := store_of(locate(f"{folder}/")), ObjectStore):
            return store.stamps()
    return {}
