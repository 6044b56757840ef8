"""What travels between stages.

An event is `(tag, row, *values)`: the tag stands for a place, and `row` for the input row that it came
from. Where only one kind of event crosses, the values travel without a tag.

A job for workers is the list `[PENDING, row, args, *values]`, in which a single argument has no tuple
around it. The worker replaces `args` with the outcome, and then `PENDING` with the tag.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, TypeAlias

Event: TypeAlias = Any
Events: TypeAlias = Generator[Event, None, None]

PENDING = object()
#: Lets a later queue hand on its finished rows while this stage has nothing to send.
TICK = (-1,)
#: Says that nothing will come until the run's bell rings. The last queue of the line does the waiting.
IDLE = (-2,)
