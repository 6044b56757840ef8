"""Works out from packets alone which of them a sample of the frames can do without.

Decoding is nearly all of the cost. A frame that is not wanted matters only if a wanted one is predicted from it,
which none is once the next key frame has come.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

LOOKAHEAD = 32  # packets; codecs store a frame at most 16 places out of order
_MOST_HELD_BYTES = 32 << 20


class Unpredictable(Exception):
    """The packets of this video do not foretell its frames, so all of it must be decoded."""


class Step(NamedTuple):
    packet: Any
    wanted: bool
    #: Whether the decoder starts afresh here, as after a seek.
    restart: bool


def plan(
    packets: Iterable[Any], interval_of: Callable[[int], int], with_last: bool, served: int | None
) -> Iterator[Step]:
    """Yield the packets that the first frame of each interval may need, and `with_last` the last packet's frame.

    After a seek, the packets begin within an interval that has been `served` already.
    """
    held: list[Step] = []
    held_bytes = 0
    for index, (packet, wanted, stands_alone) in enumerate(_marked(packets, interval_of, with_last, served)):
        after_seek = served is not None and not index
        if after_seek and not (stands_alone and interval_of(packet.pts) == served and not packet.is_discard):
            raise Unpredictable
        restart = stands_alone and (bool(held) or after_seek) and not packet.is_discard
        if restart:
            held, held_bytes = [], 0
        held.append(Step(packet, wanted, restart))
        held_bytes += packet.size
        if wanted or held_bytes > _MOST_HELD_BYTES:
            yield from held
            held, held_bytes = [], 0


def _marked(
    packets: Iterable[Any], interval_of: Callable[[int], int], with_last: bool, served: int | None
) -> Iterator[tuple[Any, bool, bool]]:
    """Yield each packet, whether it is wanted, and whether everything wanted from it on is free of earlier ones."""
    ahead: deque[Any] = deque()
    earliest: dict[int, float] = {} if served is None else {served: float("-inf")}
    latest_marked = last_dts = float("-inf")
    last = None

    def is_wanted(packet: Any) -> bool:
        return not packet.is_discard and (packet is last or earliest[interval_of(packet.pts)] == packet.pts)

    def mark(packet: Any) -> tuple[Any, bool, bool]:
        # A frame that is stored after a key frame and shown before it may lean on the previous group.
        stands_alone = packet.is_keyframe and not any(later.pts < packet.pts and is_wanted(later) for later in ahead)
        return packet, is_wanted(packet), stands_alone

    for packet in packets:
        pts, dts = packet.pts, last_dts if packet.dts is None else packet.dts
        if pts is None or pts <= latest_marked or dts < last_dts:
            raise Unpredictable
        last_dts = dts
        if not packet.is_discard:
            interval = interval_of(pts)
            earliest[interval] = min(pts, earliest.get(interval, pts))
            if len(earliest) > 4 * LOOKAHEAD:
                del earliest[next(iter(earliest))]
        ahead.append(packet)
        if len(ahead) > LOOKAHEAD:
            latest_marked = max(latest_marked, ahead[0].pts)
            yield mark(ahead.popleft())
    if ahead and with_last:
        last = ahead[-1]
    while ahead:
        yield mark(ahead.popleft())
