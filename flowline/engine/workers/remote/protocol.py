"""The conversation with a worker in another process: one `Request`, then one `Reply`, and so on.

Worker processes, Ray actors and the processes of an executor all speak it.
"""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from flowline.engine.runtime.failure_log import Notice
from flowline.engine.runtime.snapshot import IMMUTABLE
from flowline.engine.runtime.weight import Gauge
from flowline.engine.workers.remote.pickling import Codec, cannot_send
from flowline.engine.workers.remote.shared_memory import Span
from flowline.model.failures import Failed

#: A chunk of rows is meant to take this long: enough to hide a round trip, and too little to unbalance the workers.
CHUNK_SECONDS = 0.01
#: Past this, or twice that time, a worker hands back the rest of a chunk.
CHUNK_BYTES = 6 << 20
_MAX_CHUNK_ROWS = 1024
#: Among a flat_map's items, this follows each parent's last child.
LAST = object()

#: "set up" takes a `Shipment`, "call" the arguments of rows, and "expand" those of parents, for their first children.
#: "more" goes on with the last parent's children, and "drop" closes their generator. "expand all" needs neither.
Action = Literal["set up", "call", "expand", "more", "drop", "expand all"]


class Probe(Protocol):
    """A profile times a step's calls through this. A worker gets a copy, whose timings come back with each reply."""

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]: ...

    def take_timings(self) -> Any: ...

    def add_timings(self, timings: Any) -> None: ...


class Request(NamedTuple):
    """Asks a worker to do something, and tells it the caller's circumstances."""

    action: Action
    argument: Any = None
    folder: str = ""  # Relative paths mean what they mean there.
    room: Sequence[Span] = ()  # The shared memory that the reply may use.
    probes: Sequence[Probe] = ()
    records_reads: bool = False


class Reply(NamedTuple):
    """Holds all that a worker has to say."""

    #: The outcomes of the first rows, or children. The rows that have none are handed back.
    items: list[Any]
    seconds: float = 0.0
    #: What inner pipelines have left out. Their `row` is an index into the request's rows.
    notices: Sequence[Notice] = ()
    timings: Sequence[Any] = ()  # For each probe.
    reads: Any = None
    #: If the request did not reach the function: why. The worker is then as it was.
    refusal: Failed | None = None


def encode_reply(reply: Reply, seal: Callable[[Any], Any]) -> bytes:
    """Its items have been through `seal_item` already."""
    return pickle.dumps((reply.items, seal(tuple(reply[1:]))), protocol=5)


def seal_item(item: Any, seal: Callable[[Any], Any]) -> Any:
    """Pickle one item, as soon as it is made: the function may fill the same buffer again for the next."""
    if item is LAST:
        return ()
    try:
        return seal(item)
    except Exception as error:
        return seal(Failed(cannot_send("A result", "from", error), ""))


def decode_reply(data: bytes, codec: Codec) -> Reply:
    """An item that cannot be rebuilt becomes a `Failed`, and the others are kept."""
    items, rest = pickle.loads(data)
    for index, item in enumerate(items) if tuple in map(type, items) else ():
        if type(item) is tuple:
            try:
                items[index] = codec.unseal(item) if item else LAST
            except Exception as error:
                items[index] = Failed(cannot_send("A result", "from", error), "")
    try:
        return Reply(items, *codec.unseal(rest))
    except Exception as error:
        return Reply([], refusal=Failed(cannot_send("An error", "from", error), ""))


def take_chunk(items: Iterator[Any], most: int, keep: Callable[[Any], Any]) -> tuple[list[Any], float]:
    """Up to `most` items, fewer if they are slow or heavy, and their seconds. The mutable ones go through `keep`."""
    taken: list[Any] = []
    start, gauge, weight, due = time.perf_counter(), Gauge(), 0, 1
    for item in items:
        taken.append(item if type(item) in IMMUTABLE else keep(item))
        due -= 1
        if not due:
            its_weight, due = gauge.weigh(item)
            weight += its_weight
        del item
        if len(taken) == most or time.perf_counter() - start > 2 * CHUNK_SECONDS or weight > CHUNK_BYTES:
            break
    return taken, time.perf_counter() - start


def next_chunk_size(size: int, sent: int, done: int, seconds: float) -> int:
    """How many rows to send next, now that `done` of `sent` took `seconds`.

    >>> next_chunk_size(8, 8, 8, seconds=0.001), next_chunk_size(8, 8, 8, seconds=0.04)
    (32, 2)
    """
    fitting = done if done < sent and seconds < CHUNK_SECONDS else int(done * CHUNK_SECONDS / max(seconds, 1e-6))
    return max(1, min(fitting, 4 * size, _MAX_CHUNK_ROWS))
