"""Places a graph's boxes in rows from top to bottom, and leads its arrows between them.

An arrow that skips rows gets a lane in each. Rows are then sorted to lessen crossings, and shifted to straighten lines.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from flowline.display.diagram import Arrow, Box, Diagram

GAP, LANE_GAP, ROW_GAP = 22, 12, 26
#: A tangle of n boxes can need n² lanes. Past so many, the longest arrows go straight, behind the boxes.
MAX_LANES = 20_000


@dataclass(eq=False, slots=True)
class Spot:
    """The place of a box, or of a lane, which has no width."""

    row: int
    width: float = 0
    height: float = 0
    x: float = 0  # Of its middle.
    y: float = 0  # Of its top.
    floor: float = 0  # Where its row ends.
    above: list[Spot] = field(default_factory=list)
    below: list[Spot] = field(default_factory=list)


class Link(NamedTuple):
    """An arrow, or the piece of one between two rows."""

    upper: Spot
    lower: Spot
    dashed: bool


class Layout:
    def __init__(self, diagram: Diagram, sizes: Mapping[Box, tuple[float, float]]) -> None:
        self.spots = {box: Spot(row, *sizes[box]) for box, row in _row_numbers(diagram).items()}
        self._rows: list[list[Spot]] = [[] for _ in range(1 + max(spot.row for spot in self.spots.values()))]
        for spot in self.spots.values():
            self._rows[spot.row].append(spot)
        self.links: dict[Link, None] = {}
        self._lead(diagram.arrows)
        self._sort()
        self.width, self.height = self._shift(), self._stack()

    def _lead(self, arrows: Sequence[Arrow]) -> None:
        """Long arrows from one box, or else to one, share their lanes."""
        links = [Link(self.spots[tail], self.spots[head], dashed) for tail, head, dashed in arrows]
        long = [link for link in links if _span(link) > 1]
        leaving, arriving = Counter(link.upper for link in long), Counter(link.lower for link in long)
        trunks: dict[tuple[Spot, bool, bool], list[Spot]] = {}
        room = MAX_LANES
        for link in sorted(links, key=_span):
            upper, lower, dashed = link
            down = leaving[upper] >= arriving[lower]
            hub, far = (upper, lower) if down else (lower, upper)
            trunk = trunks.setdefault((hub, down, dashed), [hub])
            if _span(link) - len(trunk) > room:
                self.links[link] = None
                continue
            lanes = [Spot(hub.row + (n if down else -n)) for n in range(len(trunk), _span(link))]
            for near, further in pairwise([trunk[-1], *lanes, far]):
                self._join(Link(near, further, dashed) if down else Link(further, near, dashed))
            for lane in lanes:
                self._rows[lane.row].append(lane)
            trunk += lanes
            room -= len(lanes)

    def _join(self, link: Link) -> None:
        self.links[link] = None
        link.upper.below.append(link.lower)
        link.lower.above.append(link.upper)

    def _sort(self) -> None:
        for down in (True, False, True, False, True):
            for row in self._rows if down else reversed(self._rows):
                wishes = {s: fmean(n.x for n in near) for s in row if (near := s.above if down else s.below)}
                movers = iter(sorted(wishes, key=wishes.__getitem__))
                row[:] = [next(movers) if spot in wishes else spot for spot in row]
                for index, spot in enumerate(row):
                    spot.x = index

    def _shift(self) -> float:
        for down in (True, False, True, False, True):
            for row in self._rows if down else reversed(self._rows):
                _settle(row, [_wish(spot, spot.above if down else spot.below) for spot in row])
        for row in reversed(self._rows):  # The last pass went down, and so left out the boxes that nothing leads to.
            _settle(row, [(spot.x, 1e9) if spot.above else _wish(spot, spot.below) for spot in row])
        left = min(row[0].x - row[0].width / 2 for row in self._rows)
        for row in self._rows:
            for spot in row:
                spot.x -= left
        return max(row[-1].x + row[-1].width / 2 for row in self._rows)

    def _stack(self) -> float:
        floor = 0.0
        for row in self._rows:
            # A line that goes far sideways needs more height, or it could not be told from its neighbours.
            reach = max((abs(spot.x - upper.x) for spot in row for upper in spot.above), default=0)
            top = floor and floor + ROW_GAP + min(reach / 10, 2 * ROW_GAP)
            floor = top + max(spot.height for spot in row)
            for spot in row:
                spot.y, spot.floor = top, floor
        return floor


def _span(link: Link) -> int:
    return link.lower.row - link.upper.row


def _row_numbers(diagram: Diagram) -> dict[Box, int]:
    """Each box as high as it can stand, and then lower wherever that makes the arrows shorter in all."""
    tails: dict[Box, list[Box]] = {box: [] for box in diagram.boxes}
    heads: dict[Box, list[Box]] = {box: [] for box in diagram.boxes}
    for tail, head, _ in diagram.arrows:
        tails[head].append(tail)
        heads[tail].append(head)
    rows: dict[Box, int] = {}
    for box in diagram.boxes:
        rows[box] = max((rows[tail] + 1 for tail in tails[box]), default=0)
    for box in reversed(diagram.boxes):
        shares_lanes = all(len(heads[tail]) > 2 for tail in tails[box])
        if heads[box] and (len(heads[box]) > len(tails[box]) or shares_lanes):
            rows[box] = min(rows[head] for head in heads[box]) - 1
    used = {row: number for number, row in enumerate(sorted(set(rows.values())))}
    return {box: used[row] for box, row in rows.items()}


def _wish(spot: Spot, neighbours: list[Spot]) -> tuple[float, float]:
    """Where it would stand, and how firmly. Boxes line up with boxes, and lanes with lanes."""
    if alike := [other.x for other in neighbours if bool(other.width) == bool(spot.width)]:
        return fmean(alike), 1 if spot.width else 1e3
    return fmean(other.x for other in neighbours) if neighbours else spot.x, 1e-3


def _settle(row: list[Spot], wishes: list[tuple[float, float]]) -> None:
    """Move each as near to its wish as their order and widths allow: an isotonic regression, by pooling neighbours."""
    steps = ((a.width + b.width) / 2 + (GAP if a.width or b.width else LANE_GAP) for a, b in pairwise(row))
    offsets = [0, *accumulate(steps)]
    pools: list[tuple[float, float, int]] = []
    for (wish, weight), offset in zip(wishes, offsets, strict=True):
        start, count = wish - offset, 1
        while pools and pools[-1][0] > start:
            other, other_weight, others = pools.pop()
            start = (start * weight + other * other_weight) / (weight + other_weight)
            weight, count = weight + other_weight, count + others
        pools.append((start, weight, count))
    starts = (start for start, _, count in pools for _ in range(count))
    for spot, start, offset in zip(row, starts, offsets, strict=True):
        spot.x = start + offset
