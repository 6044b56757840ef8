"""Operators that mix each row of a batch with the one before it, and their labels in the same measure."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowline_ops._arguments import check_count, check_positive
from flowline_ops._chance import RandomOperator, happens
from flowline_ops._recycling import recycled
from flowline_ops._scratch import scratch
from flowline_ops.collate._stacking import stacked

#: A stacked batch, or a window's list of rows.
Batch: TypeAlias = NDArray[Any] | Sequence[Any]

# Rows are blended in blocks of about this many values, which stay in the cache from one pass to the next.
_BLOCK_VALUES = 1 << 18


@dataclass(eq=False)
class _Mix(RandomOperator):
    """What `mixup` and `cutmix` share: their checks, the draw of each row's share, and the labels."""

    alpha: float = 1.0
    _: KW_ONLY
    num_classes: int | None = None

    thread_safe = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("alpha", self.alpha)
        if self.num_classes is not None:
            check_count("num_classes", self.num_classes)

    def __call__(
        self, batch: Batch, labels: Batch, *, rng: np.random.Generator | None = None
    ) -> tuple[NDArray[Any], NDArray[np.float32]]:
        rows, targets = stacked(batch, "the batch"), self._targets(stacked(labels, "the labels"))
        if rows.ndim < 2 or len(rows) != len(targets) or rows.dtype.kind not in "uif":
            raise ValueError(
                f"{type(self).__name__} takes a batch of arrays with a label for each, "
                f"not {rows.dtype} of shape {rows.shape} with {len(targets)} labels."
            )
        rng = np.random.default_rng(rng)
        if not (rows.size and happens(self.p, rng)):
            return rows.copy(), targets
        mixed, own_share = self._mix(rows, float(rng.beta(self.alpha, self.alpha)), rng)
        return mixed, _blend(targets, own_share)

    def _mix(self, rows: NDArray[Any], own_share: float, rng: np.random.Generator) -> tuple[NDArray[Any], float]:
        """Return the mixed rows, and the share of itself that each has really kept."""
        raise NotImplementedError

    def _targets(self, labels: NDArray[Any]) -> NDArray[np.float32]:
        classes = self.num_classes
        if labels.ndim == 2 and labels.dtype.kind in "buif":
            if classes not in (None, labels.shape[1]):
                raise ValueError(f"The labels have shape {labels.shape}, but num_classes is {classes}.")
            if labels.shape[1] == 1 and labels.dtype.kind in "ui" and labels.max(initial=0) > 1:
                raise ValueError(f"Class numbers are shaped (rows,), not {labels.shape}.")
            return labels.astype(np.float32)
        if labels.ndim != 1 or labels.dtype.kind not in "bui":
            raise ValueError(
                "Labels are whole class numbers shaped (rows,), or scores shaped (rows, classes), "
                f"not {labels.dtype} of shape {labels.shape}. Put this step after the one that makes batches."
            )
        if classes is None:
            raise ValueError(f"Labels that are class numbers need {type(self).__name__}(num_classes=...).")
        if len(outside := labels[(labels < 0) | (labels >= classes)]):
            raise ValueError(
                f"With num_classes={classes}, labels run from 0 to {classes - 1}, but one is {outside[0]}."
            )
        targets = np.zeros((len(labels), classes), np.float32)
        targets[np.arange(len(labels)), labels.astype(np.intp)] = 1
        return targets


class mixup(_Mix):
    """Blend each row of a batch with the one before, as torchvision's `MixUp` does: batch, labels → batch, labels.

    Each row keeps a share of itself that is drawn, once for the batch, from Beta(`alpha`, `alpha`). Labels are class
    numbers, which need `num_classes`, or scores for each class. They always come out as float32 scores.

    >>> x, y = mixup(num_classes=3)(np.array([[0.0], [10.0]]), [0, 2], rng=np.random.default_rng(1))
    >>> y.shape, np.allclose(x[:, 0], 10 * y[:, 2])
    ((2, 3), True)
    """

    def _mix(self, rows: NDArray[Any], own_share: float, rng: np.random.Generator) -> tuple[NDArray[Any], float]:
        return _blend(rows, own_share), own_share


@dataclass(eq=False)
class cutmix(_Mix):
    """Paste a box of each image into the next, as torchvision's `CutMix` does: batch, labels → batch, labels.

    The arguments and labels are those of `mixup`, and the labels follow the box's real area. Channels may come before
    or after the height and width. Where the shape does not tell which, give `channels_last`.

    >>> images = np.stack([np.zeros((3, 32, 32)), np.ones((3, 32, 32))])
    >>> x, y = cutmix(num_classes=2)(images, [0, 1], rng=np.random.default_rng(1))
    >>> np.allclose(x.mean(axis=(1, 2, 3)), y[:, 1])
    True
    """

    _: KW_ONLY
    channels_last: bool | None = None

    def _mix(self, rows: NDArray[Any], own_share: float, rng: np.random.Generator) -> tuple[NDArray[Any], float]:
        channels = (slice(None),) if self._has_channels_last(rows.shape) else ()
        sides = rows.shape[-3:-1] if channels else rows.shape[-2:]
        spans = []
        for side in sides:
            centre, reach = int(rng.integers(side)), int(side * math.sqrt(1 - own_share) / 2)
            spans.append(slice(max(centre - reach, 0), min(centre + reach, side)))
        box: tuple[Any, ...] = (..., *spans, *channels)
        mixed = recycled(rows.shape, rows.dtype)
        mixed[:] = rows
        mixed[1:][box], mixed[0][box] = rows[:-1][box], rows[-1][box]
        return mixed, 1 - math.prod(span.stop - span.start for span in spans) / math.prod(sides)

    def _has_channels_last(self, shape: tuple[int, ...]) -> bool:
        if len(shape) < 3 + bool(self.channels_last):
            raise ValueError(f"cutmix takes a batch of images, not the shape {shape}. For other arrays, use mixup.")
        if self.channels_last is not None or len(shape) == 3:
            return bool(self.channels_last)
        for usual in {1, 3}, {2, 4}:
            is_first, is_last = not usual.isdisjoint(shape[1:-2]), shape[-1] in usual
            if is_first != is_last:
                return is_last
        raise ValueError(f"The shape {shape} does not tell where its channels are. Give cutmix channels_last=.")


def _blend(rows: NDArray[Any], own_share: float) -> NDArray[Any]:
    """Move each row towards the one before it, and the first towards the last. Integers are rounded."""
    blended = recycled(rows.shape, rows.dtype)
    exact = np.result_type(rows.dtype, np.float32)
    step = max(1, _BLOCK_VALUES // max(1, rows[0].size))
    for start, stop in pairwise([0, *range(1, len(rows), step), len(rows)]):
        before = rows[start - 1 : stop - 1] if start else rows[-1:]
        block = blended[start:stop] if rows.dtype == exact else np.empty(before.shape, exact)
        np.multiply(before, 1 - own_share, out=block, dtype=exact)
        block += np.multiply(rows[start:stop], own_share, out=scratch("blended", block.shape, exact), dtype=exact)
        if rows.dtype != exact:
            blended[start:stop] = block if rows.dtype.kind == "f" else np.rint(block, out=block)
    return blended
