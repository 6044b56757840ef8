"""A bar that counts a job's nodes, and names those that are running."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from flowline.jobs.graph import Task
from flowline.running.progress import following


@contextmanager
def with_bar(take_turn: Callable[[Task], None], total: int) -> Iterator[Callable[[Task], None]]:
    """A thread draws it: drawing at each turn would flood a notebook, and at only some would name the wrong node."""
    running: list[str] = []
    done: list[str] = []

    def shown_turn(task: Task) -> None:
        running.append(task.name)
        take_turn(task)  # A node that fails stays named.
        running.remove(task.name)
        done.append(task.name)

    with following(total, " nodes", lambda: (len(done), ", ".join(running))):
        yield shown_turn
