"""What the command says when it fails: one line for a mistake, and a traceback for an error in the user's code."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable

#: With those that flowline passes rows through.
_OUR_PACKAGES = "flowline", "flowline_ops", "more_itertools", "tqdm"
_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")
_FRAME = re.compile(r'^([ |]*)  File "(.*)", line \d+.*\n(?:\1(?:    |  \[Previous).*\n)*', re.MULTILINE)


class UsageError(Exception):
    """The command cannot start as it was typed."""


def guess(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known word, if one is close.

    >>> guess("pipline", ["job", "Pipeline"]), guess("x", ["job"])
    (" Did you mean 'Pipeline'?", '')
    """
    from difflib import get_close_matches

    spelled = {other.casefold(): other for other in known}
    close = get_close_matches(word.casefold(), spelled, n=1)
    return f" Did you mean {spelled[close[0]]!r}?" if close else ""


def say(message: str) -> None:
    """Tell the user one line, on standard error."""
    print("flowline:", re.sub(r"\s*\n\s*", " ", message), file=sys.stderr)


def report(error: BaseException, in_full: bool, was_loading: bool) -> None:
    import traceback

    notes = [*getattr(error, "__notes__", ())]  # The errors of steps and nodes have one.
    whole = "".join(traceback.format_exception(error))
    if in_worker := type(error.__cause__).__name__ == "WorkerTraceback":
        frames = "\n".join([str(error.__cause__).lstrip(), *notes, ""])
    else:
        frames = "".join(traceback.format_tb(error.__traceback__))
    paths = [frame[2] for frame in _FRAME.finditer(_without_our_frames(frames))]
    # Outside a step, a node or an import, a library was called by flowline, and its frames tell the user nothing.
    is_users = any(notes or was_loading or not _is_installed(path) for path in paths)
    is_expected = type(error).__module__.startswith("flowline.") or isinstance(error, OSError | ImportError)
    if in_full:
        sys.stderr.write(whole)
    elif is_users or isinstance(error, SyntaxError):
        sys.stderr.write(_without_our_frames(frames if in_worker else whole))
    elif is_expected or notes or paths or isinstance(error, SystemExit):
        sentences = [_message(error, named=not is_expected), *notes]
        say(" ".join(text if text.endswith((".", "?")) else f"{text}." for text in sentences))
    else:
        sys.stderr.write(whole)  # A fault of flowline's own.


def _is_installed(path: str) -> bool:
    return "-packages" in path or path.startswith((_STANDARD_LIBRARY, "<frozen "))


def _message(error: BaseException, named: bool) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}" if named or not str(error) else str(error)


def _without_our_frames(text: str) -> str:
    """Drop flowline's frames, and the standard library's that they lead to. As text, since a worker's come as text."""
    folders = [folder for name in _OUR_PACKAGES for folder in getattr(sys.modules.get(name), "__path__", ())]
    ours = (*(os.path.join(folder, "") for folder in folders), "<flowline ", "<frozen importlib")
    end_of_users = -1

    def kept(frame: re.Match[str]) -> str:
        nonlocal end_of_users
        path = frame[2]
        is_plumbing = _is_installed(path) and "-packages" not in path
        if path.startswith(ours) or (is_plumbing and frame.start() != end_of_users):
            return ""
        end_of_users = frame.end()
        return frame[0]

    return _FRAME.sub(kept, text)
