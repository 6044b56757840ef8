"""A bar that counts a job's nodes, and names those that are running."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from flowline.jobs.graph import Task
from flowline.observing.progress import bar

_REDRAW_SECONDS = 0.1


@contextmanager
def with_bar(take_turn: Callable[[Task], None], total: int) -> Iterator[Callable[[Task], None]]:
    """A thread draws it: drawing at each turn would flood a notebook, and at only some would name the wrong node."""
    running: list[str] = []
    done: list[str] = []
    has_ended = threading.Event()

    def shown_turn(task: Task) -> None:
        running.append(task.name)
        take_turn(task)  # A node that fails stays named.
        running.remove(task.name)
        done.append(task.name)

    def draw() -> None:
        is_last = False
        while not is_last:
            is_last = has_ended.wait(_REDRAW_SECONDS)
            counted.n = len(done)
            counted.set_postfix_str(", ".join(running))

    with bar(total, " nodes") as counted:
        drawing = threading.Thread(target=draw, name="flowline-progress", daemon=True)
        drawing.start()
        try:
            yield shown_turn
        finally:
            has_ended.set()
            drawing.join()
