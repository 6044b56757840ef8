"""Builds the text of one generated function, and finds the step that a failing line belongs to."""

from __future__ import annotations

import itertools
import linecache
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from flowline.engine.runtime.counts import Counters
from flowline.engine.runtime.run import Run
from flowline.model.preview import preview_row
from flowline.model.step import Step

_numbers = itertools.count(1)


class LineInfo(NamedTuple):
    """Tells what an exception on one generated line is about."""

    step: Step
    args: Sequence[str] = ()  # The expressions that give the step's inputs, then any stamp and key.
    #: An expression that raises, or gives, a clearer error in place of one from the line itself.
    clearer: str | None = None
    #: Whether the line only compares a stamp, so that an error from deeper down is no more the user's own.
    compares: bool = False
    #: The columns that `args` hold, if they are not just the step's inputs.
    names: Sequence[str] = ()


class CodeBuffer:
    """Collects lines of Python and the objects that they name. No text of the user's ever enters the lines.

    >>> code = CodeBuffer()
    >>> with code.block("def double(n):"):
    ...     code.add(f"return {code.name(2, 'factor')} * n")
    >>> code.compile("double")(21)
    42
    """

    def __init__(self) -> None:
        self.indent = 0
        self._lines: list[tuple[int, str | Callable[[], str], LineInfo | None]] = []
        self._globals: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._remembered: list[str] = []
        self.counters = Counters()

    @property
    def position(self) -> int:
        """The number of the next line to be added."""
        return len(self._lines)

    def add(self, line: str | Callable[[], str], info: LineInfo | None = None) -> None:
        """Add a line. One that depends on what is written later is a function, and may turn out empty."""
        self._lines.append((self.indent, line, info))

    @contextmanager
    def block(self, header: str | Callable[[], str], info: LineInfo | None = None) -> Iterator[None]:
        self.add(header, info)
        self.indent += 1
        yield
        self.indent -= 1

    def name(self, value: object, hint: str) -> str:
        """The name under which the code can use `value`."""
        if id(value) not in self._names:
            name = self._names[id(value)] = f"{hint}_{len(self._names)}"
            self._globals[name] = value
        return self._names[id(value)]

    def remembered(self, hint: str) -> tuple[str, str]:
        """A variable that starts each run with the value of a global, which lasts from run to run, and that global."""
        name = f"{hint}_{len(self._remembered)}"
        self._remembered.append(name)
        self._globals[f"last_{name}"] = None
        return name, f"last_{name}"

    def recall_statement(self) -> str:
        """The line that starts those variables."""
        if not self._remembered:
            return ""
        kept = [f"last_{name}" for name in self._remembered]
        return "; ".join([f"global {', '.join(kept)}", *(f"{name} = last_{name}" for name in self._remembered)])

    def as_defaults(self) -> list[str]:
        """Parameters that make locals of the names in use, since a local is read faster than a global."""
        return [f"{name}={name}" for name in ("type", "tuple", "len", *self._names.values())]

    def compile(self, function: str) -> Callable[..., Any]:
        lines = [(indent, line if isinstance(line, str) else line(), info) for indent, line, info in self._lines]
        positions = [position for position, line in enumerate(lines) if line[1]]
        lines = [lines[position] for position in positions]
        text, infos = [], {}
        for (indent, line, info), following in zip(lines, [*lines[1:], (0, "", None)], strict=True):
            is_empty_block = line.endswith(":") and following[0] <= indent
            text.append(f"{'    ' * indent}{line}{' pass' if is_empty_block else ''}\n")
            if info:
                infos[len(text)] = info
        filename = f"<flowline stage {next(_numbers)}>"
        namespace = {
            **self._globals,
            "LINE_INFO": infos,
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
    if not (traceback and traceback.tb_lineno):  # Ctrl-C can come at an instruction that belongs to no line.
        return
    if run.counts:
        run.counts.cut_short(names["COUNTERS"], names["POSITIONS"][traceback.tb_lineno - 1])
    info = names["LINE_INFO"].get(traceback.tb_lineno)
    if not (info and isinstance(error, Exception)) or run.errors.is_explained(error) or error is run.wakeup.closed:
        return
    reported: BaseException = error
    if (
        info.clearer
        and isinstance(error, TypeError | ValueError | KeyError)
        and (info.compares or not traceback.tb_next)
    ):
        try:
            clearer = eval(info.clearer, names, variables)
        except Exception as raised:
            clearer = raised
        if isinstance(clearer, Exception):
            reported = clearer
            reported.__suppress_context__ = True
    view = preview_row(info.names or info.step.inputs, (eval(arg, names, variables) for arg in info.args))
    reported = run.errors.explain(reported, info.step, variables["row"], view)
    if reported is not error:
        raise reported
