"""This module follows boxes and points through a series of changes to their image."""

from __future__ import annotations

import numpy as np

from flowline_ops.image._changes import Change
from flowline_ops.image._geometry import Shape
from flowline_ops.image._memory import Pixels

# Rounding may put a point that is on an edge this many pixels outside it.
ROUNDING = 1e-6


class Placement:
    """Knows where each point of the original image is now, and whether some change has cut it off.

    Boxes are moved once, at the end. Moving them at each change would make them grow with every turn.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self._matrix = np.eye(3)
        # A point (x, y, 1) of the original is still in the picture if its product with each of these is not negative.
        self._edges = [self._frame()]

    def follow(self, change: Change) -> None:
        if (matrix := change.matrix()) is not None:
            self.shape, self._matrix = change.shape_after(self.shape), matrix @ self._matrix
            self._edges.append(self._frame())

    def _frame(self) -> Pixels:
        x, y, one = self._matrix
        return np.array([x, y, self.shape.width * one - x, self.shape.height * one - y])

    @property
    def is_mirrored(self) -> bool:
        (xx, xy, _), (yx, yy, _), _ = self._matrix.tolist()
        return bool(xx * yy < xy * yx)

    def points(self, points: Pixels) -> tuple[Pixels, Pixels]:
        """Return the new places of (..., 2) points, and whether each is still in the picture."""
        return self._moved(points), self._depths(points).min(axis=-1) >= -ROUNDING

    def boxes(self, boxes: Pixels) -> Pixels:
        """Return the box around what is left of each of (count, 4) boxes. Where nothing is, it is empty."""
        corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
        moved = self._moved(corners)
        around = np.concatenate([moved.min(axis=1), moved.max(axis=1)], axis=1)
        depths = self._depths(corners)  # The axes are boxes, corners and edges.
        is_gone, crossed = depths.max(axis=1).min(axis=1) < -ROUNDING, depths.min(axis=1) < -ROUNDING
        around[is_gone] = 0
        edges = np.concatenate(self._edges)
        for index in np.flatnonzero(crossed.any(axis=1) & ~is_gone):
            outline = corners[index].tolist()
            for edge in edges[crossed[index]].tolist():
                outline = _inside(outline, *edge)
            left = self._moved(np.array(outline or [[0, 0]]))
            around[index] = *left.min(axis=0), *left.max(axis=0)
        clipped: Pixels = around.clip(0, self.shape[::-1] * 2)
        return clipped

    def _moved(self, points: Pixels) -> Pixels:
        moved: Pixels = points @ self._matrix[:2, :2].T + self._matrix[:2, 2]
        return moved

    def _depths(self, points: Pixels) -> Pixels:
        edges = np.concatenate(self._edges)
        depths: Pixels = points @ edges[:, :2].T + edges[:, 2]
        return depths


def _inside(outline: list[list[float]], across: float, down: float, offset: float) -> list[list[float]]:
    """Return the part of a convex outline where `across * x + down * y + offset` is not negative."""
    kept = []
    for (x, y), (next_x, next_y) in zip(outline, outline[1:] + outline[:1], strict=True):
        depth, next_depth = across * x + down * y + offset, across * next_x + down * next_y + offset
        if depth >= 0:
            kept.append([x, y])
        if depth * next_depth < 0:
            share = depth / (depth - next_depth)
            kept.append([x + share * (next_x - x), y + share * (next_y - y)])
    return kept
