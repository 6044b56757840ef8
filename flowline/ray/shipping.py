"""Pickles what goes to Ray's tasks and comes back from them."""

from __future__ import annotations

import functools
import io
from typing import Any

from flowline.engine.workers.transfer import as_global_generator
from flowline.extras import require


def dumps(value: object) -> bytes:
    """With Ray's own pickler, so that a class of the user's script is the same class when Ray hands it back."""
    file = io.BytesIO()
    _pickler()(file, protocol=5).dump(value)
    return file.getvalue()


@functools.cache
def _pickler() -> Any:
    class Pickler(require("ray.cloudpickle", extra="ray").CloudPickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            return as_global_generator(value) or super().reducer_override(value)

    return Pickler
