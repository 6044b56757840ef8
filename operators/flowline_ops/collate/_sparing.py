"""Keeps a `fill` or an `axis` that several sequences share from spoiling the masks and boxes among them.

Each function takes those sequences with their keys. It puts right what is certain, and refuses what is in doubt.
"""

from __future__ import annotations

from flowline_ops.collate._ragged import Ragged

# Tokenizers and image processors give these beside their values, and pad them with 0 whatever the values get.
_MASK_KEYS = ("attention_mask", "token_type_ids", "pixel_mask")
_BOX_COORDINATES = 4
# A rotated box has four corners, and may carry its class.
_WIDEST_ANNOTATION = 9


def spare_masks(sharing: dict[Ragged, str]) -> None:
    for rows, key in sharing.items():
        if rows.dtype.kind == "b" or key.endswith(_MASK_KEYS):
            rows.padding.fill = 0
    filled = [rows for rows in sharing if rows.padding.fill != 0]
    binary = [rows for rows in filled if _is_binary(rows)]
    for rows in binary:
        if any(_may_mask(rows, other) for other in filled if other not in binary):
            raise ValueError(
                f"The rows of {rows.where} hold only 0 and 1, as a mask does, and fill={rows.padding.fill} would go "
                "into them too. Give fill= a list with a number for each column, or a dict with one for each key."
            )


def _is_binary(rows: Ragged) -> bool:
    return any(rows.lengths[0]) and all(((row == 0) | (row == 1)).all() for row in rows.arrays)


def _may_mask(rows: Ragged, other: Ragged) -> bool:
    """Whether `rows` run along `other`, as one value for each step, or as a square with one for each pair of steps.

    A map beside an image is left alone: it holds classes, which in some batches happen to be only 0 and 1.
    """
    is_mask_shaped = all(along == rows.lengths[0] for along in rows.lengths) and len(other.padding.axes) == 1
    return is_mask_shaped and rows.lengths[0] in other.lengths


def spare_boxes(sharing: dict[Ragged, str]) -> None:
    for rows, key in sharing.items():
        others = [other for other in sharing if other is not rows]
        has_coordinates = _is_list_of_boxes(rows, key, others) or _is_one_box(rows, key, others)
        # Several axes are meant for the images. Their boxes and labels vary only in number.
        if len(rows.padding.axes) > 1 and (has_coordinates or rows.ndim == 1):
            rows.padding.axis = 0
        if has_coordinates and rows.shape()[-1] != rows.lengths[-1][0]:
            raise ValueError(
                f"The rows of {rows.where} may be boxes or points, whose coordinates would be padded. Give axis= a "
                "list with an axis for each column, or a dict with one for each key. None leaves one unpadded."
            )


def _is_list_of_boxes(rows: Ragged, key: str, others: list[Ragged]) -> bool:
    """Whether the rows are a few numbers for each box or point, and are not the masks of very narrow images."""
    widths = set(rows.lengths[-1])
    widest = _WIDEST_ANNOTATION if "box" in key or len(rows.padding.axes) > 1 else _BOX_COORDINATES
    is_narrow = rows.ndim == 2 and len(widths) == 1 and max(widths) <= widest
    return is_narrow and not any(other.ndim > 2 and other.lengths[:2] == rows.lengths for other in others)


def _is_one_box(rows: Ragged, key: str, others: list[Ragged]) -> bool:
    """Whether each row is four numbers, and not four tokens or the labels of four boxes."""
    if rows.ndim != 1 or set(rows.lengths[0]) != {_BOX_COORDINATES}:
        return False
    is_no_text = rows.dtype.kind == "f" or len(rows.padding.axes) > 1
    return "box" in key or (is_no_text and all(other.lengths[0] != rows.lengths[0] for other in others))
