"""Builds the text of one generated function, and finds the step that a failing line belongs to."""

from __future__ import annotations

import itertools
import linecache
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from flowline.engine.run import Run
from flowline.engine.tally import Counters
from flowline.model.failures import with_note
from flowline.model.preview import preview_row
from flowline.model.step import Step

_numbers = itertools.count(1)


class Site(NamedTuple):
    """What an exception on one generated line is about."""

    step: Step
    args: Sequence[str] = ()  # The expressions that give the step's inputs, then any stamp and key.
    #: An expression that raises, or gives, a clearer error in place of one from the line itself.
    clearer: str | None = None
    #: Whether the line only compares a stamp, so that an error from deeper down is no more the user's own.
    compares: bool = False
    gathers: bool = False


class Source:
    """Lines of Python and the objects that they name. No text of the user's ever enters them."""

    def __init__(self) -> None:
        self.indent = 0
        self._lines: list[tuple[int, str | Callable[[], str], Site | None]] = []
        self._globals: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self.counters = Counters()

    @property
    def position(self) -> int:
        """The number of the next line to be added."""
        return len(self._lines)

    def add(self, line: str | Callable[[], str], site: Site | None = None) -> None:
        """Add a line. One that depends on what is written later is a function, and may turn out empty."""
        self._lines.append((self.indent, line, site))

    @contextmanager
    def block(self, header: str | Callable[[], str], site: Site | None = None) -> Iterator[None]:
        self.add(header, site)
        self.indent += 1
        yield
        self.indent -= 1

    def name(self, value: object, hint: str) -> str:
        """The name under which the code can use `value`."""
        if id(value) not in self._names:
            name = self._names[id(value)] = f"{hint}_{len(self._names)}"
            self._globals[name] = value
        return self._names[id(value)]

    def as_defaults(self) -> list[str]:
        """Parameters that make locals of the names in use, since a local is read faster than a global."""
        return [f"{name}={name}" for name in ("type", "tuple", "len", *self._globals)]

    def compile(self, function: str) -> Callable[..., Any]:
        lines = [(indent, line if isinstance(line, str) else line(), site) for indent, line, site in self._lines]
        positions = [position for position, line in enumerate(lines) if line[1]]
        lines = [lines[position] for position in positions]
        text, sites = [], {}
        for (indent, line, site), following in zip(lines, [*lines[1:], (0, "", None)], strict=True):
            is_empty_block = line.endswith(":") and following[0] <= indent
            text.append(f"{'    ' * indent}{line}{' pass' if is_empty_block else ''}\n")
            if site:
                sites[len(text)] = site
        filename = f"<flowline stage {next(_numbers)}>"
        namespace = {
            **self._globals,
            "SITES": sites,
            "POSITIONS": positions,
            "COUNTERS": self.counters,
            "blame": _blame,
        }
        exec(compile("".join(text), filename, "exec"), namespace)
        compiled: Callable[..., Any] = namespace.pop(function)
        # Tracebacks and debuggers show the lines for as long as the function lives.
        linecache.cache[filename] = (0, None, text, filename)
        weakref.finalize(compiled, linecache.cache.pop, filename, None).atexit = False
        return compiled


def _blame(error: BaseException, run: Run, names: dict[str, Any], variables: dict[str, Any]) -> None:
    """Add the note to an error in a generated function, or raise the error that replaces it."""
    run.note_error(error)
    variables.pop("error", None)  # This dict stays with the frame, and would tie the error into a cycle.
    traceback = error.__traceback__
    if run.tally and traceback:
        run.tally.cut_short(names["COUNTERS"], names["POSITIONS"][traceback.tb_lineno - 1])
    site = names["SITES"].get(traceback.tb_lineno) if traceback else None
    if not (traceback and site and isinstance(error, Exception)) or error is run.blamed:
        return
    reported: BaseException = error
    if (
        site.clearer
        and isinstance(error, TypeError | ValueError | KeyError)
        and (site.compares or not traceback.tb_next)
    ):
        try:
            clearer = eval(site.clearer, names, variables)
        except Exception as raised:
            clearer = raised
        if isinstance(clearer, Exception):
            reported = clearer
            reported.__suppress_context__ = True
    how = site.step.windowing
    shown = [*site.step.inputs, *filter(None, (how.stamp, how.key))] if site.gathers else site.step.inputs
    view = preview_row(shown, (eval(arg, names, variables) for arg in site.args))
    reported = with_note(reported, site.step, run.number(variables["row"]), view)
    if reported is not error:
        raise reported
