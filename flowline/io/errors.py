"""Words the errors for data that cannot be read or saved faithfully."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager

from flowline.storage import DataError as DataError

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
brief = _short.repr


@contextmanager
def located(place: str) -> Iterator[None]:
    """Start the message of a `DataError` with the place that it is about, unless an inner block has."""
    try:
        yield
    except GeneratorExit:  # At Python's exit, this module's names may be gone by now.
        raise
    except DataError as error:
        if not hasattr(error, "place"):
            vars(error)["place"] = place
            error.args = (f"{place}: {error}",)
        raise


@contextmanager
def as_data_error(what: str, *kinds: type[Exception]) -> Iterator[None]:
    """Report a library's errors of these kinds, and nesting too deep to follow, as a `DataError`."""
    try:
        yield
    except DataError:
        raise
    except RecursionError:
        raise DataError(f"{what}: it is nested too deeply, or holds itself.") from None
    except kinds as error:
        raise DataError(f"{what}: {error}") from error
