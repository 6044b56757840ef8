"""How an exception from a step reaches the user: with a note, or in the list of skipped rows."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from flowline.errors import IncompleteError, UnpairedRowError
from flowline.markers import EMPTY
from flowline.model.preview import preview, preview_row
from flowline.model.step import FunctionStep, Step

#: `.failures` keeps the first so many. All are logged and counted.
MAX_FAILURES = 1000


@dataclass(frozen=True)
class Failure:
    """A row that a step with `on_error=` dropped."""

    step: str  #: The step's name.
    row: int  #: The number of the input row, from 0.
    values: dict[str, Any]  #: That input row's values, by column.
    exception: BaseException


class Failed(NamedTuple):
    """This is the outcome of a call that raised. It travels in the result's place, so that errors keep their order."""

    error: BaseException
    view: str  # Of the arguments.
    call: int = 0  # Which of a task's steps it was.
    is_fatal: bool = False  # It is not this row's fault: the step cannot run at all.

    @property
    def is_ordinary(self) -> bool:
        """Whether it may be tried again or skipped."""
        return isinstance(self.error, Exception) and not self.is_fatal


class Outages:
    """Finds the steps that skip failed rows and have failed on every one, as when a service is down."""

    def __init__(self) -> None:
        self._first_errors: dict[Step, str] = {}
        self._working: set[Step] = set()

    def note_failure(self, step: Step, error: BaseException) -> None:
        if step not in self._first_errors:
            self._first_errors[step] = preview(error)

    def note_success(self, step: Step) -> None:
        self._working.add(step)

    def take_over(self, other: Outages, step: Step) -> None:
        """Add what `other` knows of a step that has failed there."""
        self._first_errors.setdefault(step, other._first_errors[step])
        if step in other._working:
            self._working.add(step)

    def check(self) -> None:
        for step, error in self._first_errors.copy().items():
            if step not in self._working:
                raise IncompleteError(
                    f"{step} failed on every row that it got, so the output is not saved. The first error: {error}"
                )


def with_note(error: BaseException, step: Step, row: int, view: str) -> BaseException:
    """The exception to raise for `error`."""
    if isinstance(error, StopIteration | StopAsyncIteration):
        cause, error = error, RuntimeError(f"{step} raised {type(error).__name__}")
        error.__cause__ = cause
    note = f"In {step}, at input row {row}{f', with {view}' if view else ''}"
    # Not add_note(), which sets an attribute, and so fails on an exception that is a frozen dataclass.
    vars(error).setdefault("__notes__", []).append(note)
    return error


def forget_locals(error: BaseException) -> None:
    """Its traceback still prints, but no longer keeps the failed call's variables alive."""
    for each in _related(error):
        if isinstance(each, AttributeError):
            each.obj = None
        traceback, frames = each.__traceback__, []
        above = traceback.tb_frame if traceback else None
        while traceback:
            frames.append(traceback.tb_frame)
            traceback = traceback.tb_next
        # Only frames that have ended are tracked. Going up from another can crash if its thread moves on, and
        # clearing one would close its generator or coroutine.
        while above and gc.is_tracked(above) and (above := above.f_back):
            frames.append(above)
        for frame in filter(gc.is_tracked, frames):
            frame.clear()


def traceback_as_text(error: BaseException) -> None:
    """Swap its traceback for a note. Even a cleared frame keeps its function's closure, which may hold the row."""
    import traceback

    for each in _related(error):
        if lines := "".join(traceback.format_tb(each.__traceback__)).rstrip():
            vars(each).setdefault("__notes__", []).append(f"Raised at:\n{lines}")
            BaseException.with_traceback(each, None)


def _related(error: BaseException) -> list[BaseException]:
    """`error`, its causes and contexts, and the members of a group."""
    found, waiting = {}, [error]
    while waiting:
        if id(each := waiting.pop()) not in found:
            found[id(each)] = each
            waiting += [other for other in (each.__cause__, each.__context__) if other is not None]
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
    return list(found.values())


def was_cancelled(step: FunctionStep) -> IncompleteError:
    return IncompleteError(f"A call of {step} was cancelled, or its loop shut down.")


def timed_out(step: FunctionStep) -> TimeoutError:
    return TimeoutError(f"{step} took longer than timeout={step.options.timeout} seconds.")


def unpaired(step: Step, names: Sequence[str], values: Sequence[object]) -> UnpairedRowError:
    missing = ", ".join(repr(name) for name, value in zip(names, values, strict=True) if value is EMPTY)
    other = "" if step.on_empty == "pass" else ', or on_empty="pass" to hand EMPTY to the function'
    return UnpairedRowError(
        f"{step} met a row with no value for {missing}: {preview_row(names, values)}. "
        f'Pass on_empty="skip" to leave such rows out{other}.'
    )
