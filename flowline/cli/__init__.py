"""The `flowline` command. Each part is imported when it is needed, so that `--help` waits for none."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from flowline.cli.arguments import parse


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status.

    It takes over the process: the standard streams, signals, `sys.argv` and `__main__`.
    """
    try:
        options = parse(sys.argv[1:] if arguments is None else arguments)
        from flowline.cli.commands import carry_out

        return carry_out(options)
    except KeyboardInterrupt:
        # Python then ends by the signal itself, which is what makes a shell leave its loop.
        sys.excepthook = lambda *_: None
        raise
    finally:
        _flush_quietly()


def _flush_quietly() -> None:
    """Python would complain at exit about a stream whose reader has left, as after `2>&1 | head`."""
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        try:
            stream.flush()
        except ValueError:
            pass
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
