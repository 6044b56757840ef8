"""Keeps standard input and output for the command's rows, and ends a run when their reader leaves."""

from __future__ import annotations

import errno
import os
import select
import signal
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from flowline.storage import DataError

SIGPIPE = 13  # Windows has none, and still gets the status that scripts know.
_BUFFER_CHARACTERS = 1 << 16
#: The longest that a row waits in the buffer.
_FLUSH_SECONDS = 0.05


class Signalled(KeyboardInterrupt):
    """Stops a run as Ctrl-C does: at once, past `except Exception`, and leaving no draft of a file behind."""

    def __init__(self, number: int) -> None:
        self.number = number


def end_on_signals() -> None:
    def end(number: int, _: object) -> NoReturn:
        signal.signal(number, signal.SIG_DFL)  # A second one does not wait for the clean-up.
        raise Signalled(number)

    def leave_to_the_system() -> None:
        for number in numbers:
            if signal.getsignal(number) is end:
                signal.signal(number, signal.SIG_DFL)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    for number in numbers:
        if signal.getsignal(number) == signal.SIG_DFL:  # Under nohup, it stays ignored.
            signal.signal(number, end)
    if hasattr(os, "register_at_fork"):  # A `multiprocessing.Pool` of the user's ends its children with SIGTERM.
        os.register_at_fork(after_in_child=leave_to_the_system)


class Streams:
    """From now on, all that is printed goes to standard error, also by native code and by child processes."""

    def __init__(self) -> None:
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:  # One that was closed must not be taken by a file.
            os.set_inheritable(descriptor, True)
        os.close(descriptor)
        self.input, self.output = os.dup(0), os.dup(1)
        os.dup2(2, 1)
        if sys.stdout:
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        self._lines: list[str] = []
        self._writing = threading.Lock()
        self._is_watched = False
        self._failure: BaseException | None = None

    def take_input(self) -> int:
        """Standard input's descriptor. A program that a step starts, such as ffmpeg, can then eat none of it."""
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        return self.input

    def print(self, text: str) -> None:
        self.write(f"{text.rstrip()}\n".encode(errors="backslashreplace"))

    def write(self, data: bytes) -> None:
        left = memoryview(data)
        while left:
            try:
                left = left[os.write(self.output, left) :]
            except BlockingIOError:  # Another program that shares the pipe has made it so.
                select.select([], [self.output], [])
            except OSError as error:
                if isinstance(error, BrokenPipeError) or (sys.platform == "win32" and error.errno == errno.EINVAL):
                    raise Signalled(SIGPIPE) from None
                raise

    def write_lines(self, lines: Iterable[str]) -> None:
        """Write fast lines in blocks, and slow ones as they come."""
        size, add = 0, self._lines.append
        try:
            with self._watching():
                for line in lines:
                    add(line)
                    size += len(line)
                    if size > _BUFFER_CHARACTERS or self._failure:
                        size = 0
                        self._flush()
        except (Exception, SystemExit):
            with suppress(Signalled, OSError, DataError):
                self._flush()  # The rows before a failing one are delivered.
            raise
        self._flush()

    def _flush(self) -> None:
        with self._writing:
            if self._failure:
                raise self._failure
            ready = self._lines[:]
            del self._lines[: len(ready)]
            try:
                self._write_text("".join(ready))
            except (Signalled, OSError, DataError) as failure:
                self._failure = failure  # These lines are lost, so no later ones may follow them.
                raise

    def _write_text(self, text: str) -> None:
        try:
            self.write(text.encode(errors="surrogateescape"))  # Some surrogates stand for the bytes of a file's name.
        except UnicodeEncodeError as error:
            self._write_text(text[: text.rfind("\n", 0, error.start) + 1])
            raise DataError(f"UTF-8 has no {text[error.start]!r}. JSON Lines can hold it.") from None

    @contextmanager
    def _watching(self) -> Iterator[None]:
        def interrupt(*_: Any) -> None:
            if self._is_watched and isinstance(self._failure, Signalled):  # Not for a pipe of the user's own.
                self._is_watched = False
                raise self._failure

        if sys.platform != "win32":
            signal.signal(signal.SIGPIPE, interrupt)
        done, self._is_watched = threading.Event(), True
        threading.Thread(target=self._watch, args=(done,), name="flowline output", daemon=True).start()
        try:
            yield
        finally:
            self._is_watched = False
            done.set()

    def _watch(self, done: threading.Event) -> None:
        while not (done.wait(_FLUSH_SECONDS) or self._failure):
            with suppress(Signalled, OSError, DataError):  # The run's own thread raises it.
                self._flush()
            if sys.platform != "win32" and self._has_no_reader():
                # The run may be blocked, or never give another row, so it cannot be left to find out by writing.
                self._failure = self._failure or Signalled(SIGPIPE)
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGPIPE)

    def _has_no_reader(self) -> bool:
        if not stat.S_ISFIFO(os.fstat(self.output).st_mode):
            return False
        poller = select.poll()
        poller.register(self.output, select.POLLOUT)
        return any(events & (select.POLLERR | select.POLLHUP) for _, events in poller.poll(0))
