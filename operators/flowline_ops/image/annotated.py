"""This operator changes an image together with its masks, boxes and key points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain, compress
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from flowline_ops._arguments import check_choice, check_count
from flowline_ops._chance import check_probability, happens
from flowline_ops.image._arrays import ImageOperator, as_array, as_colours, as_ids, marked_like
from flowline_ops.image._changes import Change, Transform
from flowline_ops.image._geometry import Fill, Shape
from flowline_ops.image._memory import Pixels
from flowline_ops.image._placement import ROUNDING, Placement

Kind: TypeAlias = Literal["image", "mask", "masks", "boxes", "labels", "keypoints"]


class together(ImageOperator):
    """Apply image operators in turn, each with one draw that moves an image and all of its annotations.

    >>> from flowline_ops.image import center_crop, random_flip
    >>> both = together(center_crop(4), random_flip(p=1), kinds=("image", "boxes", "labels"))
    >>> img, boxes, labels = both(np.zeros((4, 8, 3), np.uint8), [[0, 0, 1, 1], [1, 1, 3, 4]], ["cat", "dog"])
    >>> img.shape, boxes.tolist(), labels
    ((4, 4, 3), [[3.0, 1.0, 4.0, 4.0]], ['dog'])

    `kinds` says what each column holds. An "image" gets every change. A "mask" is only moved, by its nearest pixel,
    and gets `mask_fill` where the image gets its `fill`. "boxes" are rows of (left, top, right, bottom) in pixels, and
    are clipped. One with no more than `min_size` pixels left along a side is dropped, with its entry in each column of
    "labels", and of "masks", which are (objects, height, width).

    "keypoints" are rows of (x, y), or of (x, y, visibility), whose visibility becomes 0 outside the picture. As
    (objects, points, 2 or 3) they leave with their box. `flip_pairs` lists the points that swap in a mirror image,
    such as the left eye and the right. `p` is the probability of applying the operators at all.
    """

    def __init__(
        self,
        *operators: Transform,
        kinds: Sequence[Kind] = ("image", "mask"),
        mask_fill: Fill = 0,
        min_size: float = 0,
        flip_pairs: Sequence[tuple[int, int]] = (),
        p: float = 1.0,
    ) -> None:
        for operator in operators:
            if not isinstance(operator, Transform):
                raise TypeError(
                    f"together cannot tell how {operator!r} moves a mask or a box. It takes resize, center_crop, pad "
                    "and the random image operators. Give any other, such as normalize, a step of its own."
                )
        kinds = (kinds,) if isinstance(kinds, str) else tuple(kinds)  # type: ignore[assignment]
        for kind in kinds:
            check_choice("Each of kinds", kind, get_args(Kind))
        if not {"image", "mask", "masks"} & {*kinds}:
            raise ValueError("kinds must hold an 'image' or a 'mask', whose size the boxes and points belong to.")
        if kinds.count("boxes") > 1:
            raise ValueError("kinds may hold 'boxes' once, so that it is clear which box a label belongs to.")
        if not min_size >= 0:
            raise ValueError(f"min_size must be a number of pixels, from 0, not {min_size!r}.")
        swapped = list(chain.from_iterable(flip_pairs))
        for point in swapped:
            check_count("Each point of flip_pairs", point, at_least=0)
        if len(set(swapped)) != len(swapped) or any(len(pair) != 2 for pair in flip_pairs):
            raise ValueError(f"flip_pairs must be pairs in which no point comes twice, not {flip_pairs!r}.")
        check_probability("p", p)
        self.operators, self.kinds, self.mask_fill, self.min_size = operators, kinds, mask_fill, min_size
        self.flip_pairs, self.p = [tuple(pair) for pair in flip_pairs], p
        self.random = p < 1 or any(getattr(operator, "random", False) for operator in operators)

    def __repr__(self) -> str:
        return f"together({', '.join([*map(repr, self.operators), f'kinds={self.kinds}'])})"

    def setup(self) -> None:
        for operator in self.operators:
            operator.setup()

    def __call__(self, *columns: Any, rng: np.random.Generator | None = None) -> Any:
        if len(columns) != len(self.kinds):
            raise TypeError(f"together got {len(columns)} columns for the {len(self.kinds)} kinds {self.kinds}.")
        values = [self._checked(kind, column) for kind, column in zip(self.kinds, columns, strict=True)]
        placement = Placement(self._shape(values))
        rng = np.random.default_rng(rng)
        steps: list[tuple[Transform, Change]] = []
        for operator in self.operators if happens(self.p, rng) else ():
            for change in operator.changes(placement.shape, rng):
                placement.follow(change)
                steps.append((operator, change))

        if "boxes" in self.kinds:
            values = self._with_boxes_moved(values, placement)
        for index, (kind, value) in enumerate(zip(self.kinds, values, strict=True)):
            if kind == "image":
                for operator, change in steps:
                    value = operator.apply(change, value, columns[index])
                values[index] = marked_like(columns[index], value.copy() if value is columns[index] else value)
            elif kind == "mask":
                values[index] = marked_like(columns[index], self._mask(value, steps))
            elif kind == "masks":
                masks = [self._mask(mask, steps) for mask in value]
                values[index] = np.array(masks, value.dtype).reshape(len(masks), *placement.shape)
            elif kind == "keypoints":
                values[index] = self._keypoints(value, placement)
        return values[0] if len(values) == 1 else tuple(values)

    def _checked(self, kind: Kind, column: Any) -> Any:
        match kind:
            case "image" if any(operator.needs_colours for operator in self.operators):
                return as_colours(column)
            case "image":
                return as_array(column)
            case "mask":
                return as_ids(column)
            case "masks":
                masks = np.asarray(column)
                if masks.ndim != 3 and masks.shape != (0,):
                    raise ValueError(f"'masks' are (objects, height, width), not {masks.shape}. Is this one 'mask'?")
                return masks
            case "boxes":
                return _boxes(column)
            case "keypoints":
                return _coordinates(column, (2, 3), "Key points are rows of (x, y) or of (x, y, visibility)")
        return column

    def _shape(self, values: list[Any]) -> Shape:
        shapes = [
            (kind, Shape(*(value.shape[1:] if kind == "masks" else value.shape[:2])))
            for kind, value in zip(self.kinds, values, strict=True)
            if kind in ("image", "mask", "masks") and value.ndim > 1
        ]
        if len({shape for _, shape in shapes}) != 1:
            sizes = ", ".join(f"{kind} {tuple(shape)}" for kind, shape in shapes) or "no image"
            raise ValueError(f"Images and masks must have one (height, width), but there are: {sizes}.")
        return shapes[0][1]

    def _with_boxes_moved(self, values: list[Any], placement: Placement) -> list[Any]:
        """Move the boxes, and drop each object whose box has left the picture from every column."""
        given = values[self.kinds.index("boxes")]
        boxes = placement.boxes(given.astype(np.float64))
        stays = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) > max(self.min_size, ROUNDING)
        kept = []
        for kind, value in zip(self.kinds, values, strict=True):
            if kind == "boxes":
                value = boxes[stays].astype(given.dtype)
            elif kind in ("labels", "masks") or (kind == "keypoints" and value.ndim == 3):
                value = _of_objects(value, stays, kind)
            kept.append(value)
        return kept

    def _mask(self, ids: Pixels, steps: list[tuple[Transform, Change]]) -> Pixels:
        given = ids
        for _, change in steps:
            ids = change.mask(ids, self.mask_fill)
        return ids.copy() if ids is given else ids

    def _keypoints(self, given: Pixels, placement: Placement) -> Pixels:
        points = given.copy()
        points[..., :2], is_inside = placement.points(given[..., :2])
        points[..., 2:] *= is_inside[..., None]
        if self.flip_pairs and points.size:
            firsts, seconds = map(list, zip(*self.flip_pairs, strict=True))
            if max(firsts + seconds) >= points.shape[-2]:
                raise ValueError(f"flip_pairs names point {max(firsts + seconds)}, and there are {points.shape[-2]}.")
            if placement.is_mirrored:
                points[..., firsts + seconds, :] = points[..., seconds + firsts, :]
        return points


def _coordinates(column: Any, lengths: tuple[int, ...], rule: str) -> Pixels:
    """Return rows of numbers as floats: of their own type if they are an array of such, and otherwise float32."""
    try:
        is_exact = getattr(column, "dtype", None) == np.float64
        rows = np.asarray(column, np.float64 if is_exact else np.float32)
    except (TypeError, ValueError):
        raise ValueError(f"{rule}, not {column!r:.80}.") from None
    if rows.shape == (0,):
        return rows.reshape(0, lengths[0])
    if rows.ndim not in (2, 3) or rows.shape[-1] not in lengths:
        raise ValueError(f"{rule}, and these have the shape {rows.shape}.")
    return rows


def _boxes(column: Any) -> Pixels:
    rule = "Boxes are rows of (left, top, right, bottom), in pixels"
    boxes = _coordinates(column, (4,), rule)
    if boxes.ndim != 2 or not np.isfinite(boxes).all():
        raise ValueError(f"{rule}, not {column!r:.80}.")
    if (is_inverted := (boxes[:, 2:] < boxes[:, :2]).any(axis=1)).any():
        box = boxes[is_inverted][0].tolist()
        raise ValueError(f"{rule}, but {box} ends before it starts. To a width and a height, add left and top.")
    if ((boxes >= 0) & (boxes <= 1)).all() and (boxes % 1).any():
        raise ValueError(f"{rule}, but {boxes[0].tolist()} looks like fractions. Multiply them by the image's size.")
    return boxes


def _of_objects(column: Any, stays: Pixels, kind: str) -> Any:
    """Keep the entries of the objects that stay, in a list, a tuple, an array, or a dict of those."""
    if isinstance(column, Mapping):
        return {key: _of_objects(value, stays, f"{kind}, key {key!r},") for key, value in column.items()}
    if isinstance(column, str | bytes) or not hasattr(column, "__len__") or len(column) != len(stays):
        raise ValueError(f"The {kind} must have one entry for each of the {len(stays)} boxes, not be {column!r:.80}.")
    if isinstance(column, list | tuple):
        return type(column)(compress(column, stays))
    return column[stays]
