"""The base class of reusable step functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Operator:
    """A callable that tells a pipeline its column types, whether it is thread-safe, and how to set it up.

    Subclasses define `__call__`, and override only what they need. One that sets `random = True` is called with `rng=`.
    """

    #: One type for each input column, checked on every row. `None` leaves them to the annotations.
    input_types: tuple[Any, ...] | None = None
    #: The same for its output columns.
    output_types: tuple[Any, ...] | None = None

    #: Whether several threads may call one instance at once. Such a step is parallel unless given `workers=1`.
    #: Otherwise its calls take turns, whatever runs and pipelines share it.
    thread_safe: bool = False
    #: False keeps a thread-safe operator on its caller's thread unless it is given `workers=`, as suits a quick one.
    wants_threads: bool = True

    #: Whether, as a window's function, it gives the same for a NumPy array of a column's rows as for a list of them.
    #: A table's rows then reach it as slices of the table's columns.
    takes_arrays: bool = False

    __call__: Callable[..., Any]

    def setup(self) -> None:
        """Acquire what is costly, such as a model. Runs once, before a pipeline's first call of this operator."""

    def teardown(self) -> None:
        """Release what `setup` acquired. Runs when the last pipeline that uses this operator is closed."""
