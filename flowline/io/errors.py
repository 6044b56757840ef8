"""Words the errors for data that cannot be read or saved faithfully."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from flowline.storage import DataError as DataError

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
brief = _short.repr


@contextmanager
def located(place: str, is_exiting: Callable[[], bool] = sys.is_finalizing) -> Iterator[None]:
    """Start the message of a `DataError` with the place that it is about, unless an inner block has."""
    try:
        yield
    except Exception as error:
        if is_exiting():
            # Python closes unfinished readers after it has emptied their modules, so any line of theirs may fail.
            first: BaseException = error
            while first.__context__:
                first = first.__context__
            if isinstance(first, GeneratorExit):
                return
        elif isinstance(error, DataError) and not hasattr(error, "place"):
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
